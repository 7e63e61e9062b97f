package remediate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// The upgrade from the one to the other stalls.
var withAddress, headless = remedytest.Service(""), remedytest.Service(remedytest.Headless)

func expectDeletion(r *remedytest.Run, plan *v1alpha1.Plan, words string) {
	r.Expect(plan.Deletions).To(ConsistOf(ContainSubstring(words)))
	r.Expect(plan.Steps).To(BeEmpty())
}

func TestStatefulSetThatWouldTakeItsClaims(t *testing.T) {
	set := func(replicas int, policy string) string {
		return remedytest.Workload("StatefulSet", "db", "old", fmt.Sprintf("replicas: %d, persistentVolumeClaimRetentionPolicy: {%s: Delete}, %s",
			replicas, policy, remedytest.Templates(apitest.Standard, "1Gi", "data")))
	}
	t.Parallel()
	t.Run("dropped", func(t *testing.T) {
		r := remedytest.Installed(t, withAddress+set(1, "whenDeleted"))
		expectDeletion(r, r.Plan(headless), "list PersistentVolumeClaim/"+r.NS.Name+"/data-db-0")
	})
	t.Run("scaled", func(t *testing.T) {
		r := remedytest.Installed(t, set(2, "whenScaled"))
		expectDeletion(r, r.Plan(strings.Replace(set(1, "whenScaled"), "1Gi", "2Gi", 1)), "list PersistentVolumeClaim/"+r.NS.Name+"/data-db-1")
	})
}

func TestOnlyAKindWithObjectsHoldsData(t *testing.T) {
	r := remedytest.New(t)
	r.Install(withAddress + r.Definition(remedytest.Version("v1", true, "")))
	r.Widgets("v1")
	r.Expect(r.Plan(headless)).To(And(HaveField("Deletions", BeEmpty()), HaveField("Steps", Not(BeEmpty()))))
	r.NS.Create(r.Widget("v1", "one", ""))
	expectDeletion(r, r.Look(), "/one")
}

func TestOnlyANamespaceWithObjectsHoldsData(t *testing.T) {
	r := remedytest.New(t)
	other := r.NS.Name + "-other"
	configMap := func(name string) string {
		return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {namespace: " + other + ", name: " + name + "}}\n"
	}
	r.Install(withAddress + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + other + "}}\n" + configMap("the-charts"))
	r.Expect(r.Plan(headless)).To(And(HaveField("Deletions", BeEmpty()), HaveField("Steps", Not(BeEmpty()))))
	r.NS.Create(configMap("theirs"))
	expectDeletion(r, r.Look(), "ConfigMap "+other+"/theirs")
}

func TestClaimThatGoesWithItsOwner(t *testing.T) {
	r := remedytest.Installed(t, withAddress+"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: database}}\n")
	configMaps := kube.Ref{APIVersion: "v1", Kind: "ConfigMap"}
	ownedBy := func(name string) string {
		return fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s}]", name, r.Live(configMaps, name).GetUID())
	}
	r.NS.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: instance, " + ownedBy("database") + "}}")
	r.NS.Create(strings.Replace(remedytest.Claim("data", corev1.ReadWriteOnce, ""), "name: data", "name: data, "+ownedBy("instance"), 1))
	expectDeletion(r, r.Plan(headless), "/database would be deleted, and with it PersistentVolumeClaim "+r.NS.Name+"/data")
}

func TestClaimMadeByHandThatNothingWouldMount(t *testing.T) {
	r := remedytest.New(t)
	r.NS.Create(remedytest.Claim("mine", corev1.ReadWriteOnce, ""))
	mounting := strings.Replace(remedytest.Web("mine"), "image: main", "image: main, volumeMounts: [{name: mine, mountPath: /data}]", 1)
	r.Install(withAddress + mounting)
	r.Expect(r.Plan(headless + mounting).StartsEmpty).To(BeFalse())
	for _, next := range []string{remedytest.Web("mine"), remedytest.Web() + remedytest.Job("", "mine")} {
		r.Expect(r.Plan(headless + next)).To(And(HaveField("StartsEmpty", true), HaveField("Warnings", ConsistOf(ContainSubstring("/mine")))))
	}
}

func TestUpgradeThatHelmHasNotStoredMayDeleteAnything(t *testing.T) {
	r := remedytest.Installed(t, remedytest.Claim("data", corev1.ReadWriteOnce, ""))
	r.NS.Create(withAddress)
	r.Release.FailUnstored(fmt.Sprintf(`Unable to continue with update: Service "peers" in namespace %q exists and cannot be imported into the current release: `+
		`invalid ownership metadata; label validation error: missing key "app.kubernetes.io/managed-by": must be set to "Helm"`, r.NS.Name))
	expectDeletion(r, r.Look(), "cannot be told whether the chart still has PersistentVolumeClaim")
	r.ByHand(kube.Claims, "data", `{"op": "add", "path": "/metadata/annotations/helm.sh~1resource-policy", "value": "keep"}`)
	r.Look()
	r.ExpectCure(v1alpha1.AdoptObject)
}

// blindToWidgets may list every kind but one.
type blindToWidgets struct{ client.Client }

func (c blindToWidgets) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if list.GetObjectKind().GroupVersionKind().Kind == "WidgetList" {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "widgets"}, "", errors.New("no right"))
	}
	return c.Client.List(ctx, list, options...)
}

func TestWhatMayNotBeListedIsNotEmpty(t *testing.T) {
	r := remedytest.New(t)
	r.Diagnose = func(ctx context.Context, request remediate.Request, failure string) (*remediate.Plan, error) {
		request.Cluster.Client = blindToWidgets{request.Cluster.Client}
		return remedytest.PlanUpgrade(ctx, request, failure)
	}
	r.Install(withAddress + r.Definition(remedytest.Version("v1", true, "")) + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + r.NS.Name + "-other}}\n")
	r.Widgets("v1")
	r.Expect(r.Plan(headless).Deletions).To(ConsistOf(ContainSubstring("so there may be some"), ContainSubstring("It may not be empty")))
}
