//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// crashScenario is an upgrade that needs a plan.
type crashScenario struct {
	name     string
	helm     harness.Helm
	from, to harness.Chart
	allow    string
	edits    []harness.Edit
	// load is a writer's Service, followed by its claims.
	load []string
	// keepsPodsOf is the label app of pods that must run throughout.
	keepsPodsOf string
	// meddle is the crasher's. It sends the plan back, to end as endsAs.
	meddle func(context.Context, *fixture, *apiWrite) (*http.Response, error)
	endsAs v1alpha1.Phase
	check  func(*fixture)
}

// crashScenarios lists the longest first, so that the short ones fill the end of a parallel run.
func crashScenarios() []crashScenario {
	tiered := func(tier string) harness.Chart {
		web := edited(harness.Writer("web"), "abels: {app: web}", "abels: {app: web, tier: "+tier+"}")
		return harness.Templates(web)
	}
	recreate := edited(workloadYAML("Deployment", "idle"), "spec:\n  selector:", "spec:\n  strategy: {type: Recreate}\n  selector:")
	onOldClaim := func(f *fixture) { f.Expect(f.claim("data").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteOnce)) }
	return []crashScenario{{
		name: "statefulset-claims", allow: "orphan-statefulset, migrate-pvc", edits: []harness.Edit{migrateClaims},
		from: harness.Templates(statefulSetYAML("db", 2, smallData)), to: harness.Templates(statefulSetYAML("db", 2, largeData)),
		load: []string{"db", "data-db-0"},
		check: func(f *fixture) {
			f.Expect(f.remediations()[0].Status.Backups).To(HaveLen(2))
			for _, claim := range []string{"data-db-0", "data-db-1"} {
				f.Expect(f.claim(claim).Status.Capacity.Storage().String()).To(Equal("2Gi"))
			}
		},
	}, {
		name: "migrate-pvc", allow: "migrate-pvc", load: []string{"web", "data"},
		from: dataChart(provisioner.Shared, rwo), to: dataChart(provisioner.Shared, rwx),
		check: func(f *fixture) {
			f.Expect(f.remediations()[0].Status.Backups).To(HaveLen(1))
			f.Expect(f.claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
		},
	}, {
		name: "back-from-abort", allow: "migrate-pvc, recreate-service", load: []string{"web", "data"},
		from: dataChart(provisioner.Shared, rwo, serviceYAML("peers")), to: dataChart(provisioner.Shared, rwx, serviceYAML("peers", headless)),
		meddle: abortBeforeCutOver, endsAs: v1alpha1.PhaseAborted,
		check: func(f *fixture) {
			onOldClaim(f)
			f.Expect(f.service("peers").Spec.ClusterIP).NotTo(Equal("None"))
			f.Expect(f.story()).To(ContainElements(containing("Gave volume"), containing("peers back from its snapshot")))
		},
	}, {
		name: "back-from-cut-over", allow: "migrate-pvc", load: []string{"web", "data"},
		from: dataChart(provisioner.Shared, rwo), to: dataChart(provisioner.Shared, rwx),
		meddle: refuseNewClaim, endsAs: v1alpha1.PhaseFailed,
		check: func(f *fixture) {
			onOldClaim(f)
			f.Expect(f.story()).To(ContainElement(containing("data back from its snapshot")))
		},
	}, {
		name: "orphan-statefulset", allow: "orphan-statefulset", load: []string{"db", "data-db-0"}, keepsPodsOf: "db",
		from: harness.Templates(statefulSetYAML("db", 1, smallData), statefulSetYAML("cache", 1)),
		to: harness.Templates(withLabel(statefulSetYAML("db", 1, largeData), "db", "tier: db"),
			edited(statefulSetYAML("cache", 1), "serviceName: cache", "serviceName: peers")),
		check: func(f *fixture) {
			f.Expect(f.statefulSet("db").Spec.Selector.MatchLabels).To(HaveKeyWithValue("tier", "db"))
			f.Expect(harness.Object[corev1.Pod](f.Release, "cache-0").Spec.Subdomain).To(Equal("peers"))
		},
	}, {
		name: "orphan-workload", allow: "orphan-workload", from: tiered("old"), to: tiered("new"), keepsPodsOf: "web",
		check: func(f *fixture) {
			var replicaSets appsv1.ReplicaSetList
			f.list(&replicaSets)
			f.Expect(replicaSets.Items).To(ConsistOf(HaveField("OwnerReferences", HaveLen(1))))
			f.Expect(f.Pods(nil)).To(ConsistOf(And(HaveField("Labels", HaveKeyWithValue("tier", "new")), HaveField("OwnerReferences", HaveLen(1)))))
		},
	}, {
		name: "rerun-job", allow: "rerun-job",
		from: harness.Templates(jobYAML("setup", "echo first")), to: harness.Templates(jobYAML("setup", "echo second")),
		check: func(f *fixture) {
			f.eventually("the new Job to have run once", func(g Gomega) {
				g.Expect(f.Pods(nil)).To(ConsistOf(HaveField("Status.Phase", corev1.PodSucceeded)))
			})
			f.Expect(f.Logs("job/setup")).To(ContainSubstring("second"))
		},
	}, {
		name: "switch-strategy", allow: "switch-strategy", helm: harness.Helm4, keepsPodsOf: "idle",
		from: harness.Templates(workloadYAML("Deployment", "idle")), to: harness.Templates(recreate),
		check: func(f *fixture) {
			f.Expect(harness.Object[appsv1.Deployment](f.Release, "idle").Spec.Strategy.Type).To(Equal(appsv1.RecreateDeploymentStrategyType))
		},
	}, {
		name: "recreate-service", allow: "recreate-service", helm: harness.Helm4,
		from: harness.Templates(serviceYAML("peers")), to: harness.Templates(serviceYAML("peers", headless)),
		check: func(f *fixture) { f.Expect(f.service("peers").Spec.ClusterIP).To(Equal("None")) },
	}, {
		name: "recreate-object", allow: "recreate-object",
		from: harness.Templates(configMapYAML("settings", "a")), to: harness.Templates(configMapYAML("settings", "b")),
		check: func(f *fixture) {
			f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "b"))
		},
	}}
}

// abortBeforeCutOver sets spec.abort at the last moment, so that the write which would commit the plan meets a conflict.
func abortBeforeCutOver(ctx context.Context, f *fixture, w *apiWrite) (*http.Response, error) {
	if !w.begins("Cut over") {
		return nil, nil
	}
	rem := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: w.text("metadata", "name")}}
	return nil, harness.Client.Patch(ctx, rem, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`)))
}

// refuseNewClaim answers as a webhook would that lets the dry run pass, once the old claim has been deleted.
func refuseNewClaim(_ context.Context, _ *fixture, w *apiWrite) (*http.Response, error) {
	modes, _, _ := unstructured.NestedStringSlice(w.body, "spec", "accessModes")
	if w.method != http.MethodPost || w.target != "persistentvolumeclaims/data" || !slices.Contains(modes, rwx) {
		return nil, nil
	}
	status := apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "data", errors.New("a policy says no")).Status()
	status.APIVersion, status.Kind = "v1", "Status"
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(http.StatusForbidden)
	err := json.NewEncoder(answer).Encode(status)
	return answer.Result(), err
}
