package leftover_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func db(spec, container string) string {
	return strings.Replace(remedytest.Workload("StatefulSet", "db", "old", spec), "image: main", container, 1)
}

const (
	tcpProbe  = "readinessProbe: {tcpSocket: {port: 81}}"
	newerPods = "image: newer, " + tcpProbe
)

// probedByHand returns a StatefulSet with a leftover probe, and an env value that is in nobody's way.
func probedByHand(t *testing.T, spec, from string, edits ...apitest.Edit) *remedytest.Run {
	r := remedytest.Installed(t, db(spec, from), edits...)
	r.ByHand(kube.StatefulSets, "db", add(container+"/readinessProbe", `{"httpGet": {"port": 80}}`)+","+add(container+"/env", fixed))
	r.NS.Settle()
	return r
}

func TestStatefulSetIsNotRolledToHalfAChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ from, to string }{
		"new image":        {"image: main", newerPods},
		"dropped argument": {"image: main, args: [old]", "image: main, " + tcpProbe},
	} {
		t.Run(name, func(t *testing.T) {
			remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
				r := probedByHand(t, "", c.from, method)
				r.Plan(db("", c.to))
				r.ExpectBlocked("never replaces a pod that is not Ready", "scale it to 0")
			})
		})
	}
}

func TestStatefulSetThatCannotWedgeIsPatched(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ spec, to string }{
		"the whole change": {"", "image: main, " + tcpProbe},
		"OnDelete":         {"updateStrategy: {type: OnDelete}", newerPods},
		"partition":        {"updateStrategy: {rollingUpdate: {partition: 1}}", newerPods},
		"no replicas":      {"replicas: 0", newerPods},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.New(t)
			r.Install(db(c.spec, "image: main"))
			r.ByHand(kube.StatefulSets, "db", add(container+"/readinessProbe", `{"httpGet": {"port": 80}}`)+","+add(container+"/env", fixed))
			r.Plan(db(c.spec, c.to))
			r.ExpectCure(v1alpha1.DropField)
			r.Finish()
		})
	}
	t.Run("a limit", func(t *testing.T) {
		r := remedytest.Installed(t, db("", "image: main"))
		r.ByHand(kube.StatefulSets, "db", add(container+"/resources", `{"limits": {"cpu": "1"}}`))
		r.Plan(db("", "image: newer, resources: {requests: {cpu: 2}}"))
		r.ExpectCure(v1alpha1.DropField)
	})
}

// rollToUnready applies the plan's patch, whose pod never gets Ready.
func rollToUnready(r *remedytest.Run) {
	patched := func(obj client.Object) bool {
		main := obj.(*corev1.Pod).Spec.Containers[0]
		return main.Image == "main" && main.ReadinessProbe != nil && main.ReadinessProbe.TCPSocket != nil
	}
	r.NS.Pause(apitest.Ready, patched)
	r.Do("drop-field")
	r.NS.Eventually("the patched pod", func(g Gomega) {
		g.Expect(r.NS.Pods()).To(ConsistOf(Satisfy(func(pod corev1.Pod) bool { return patched(&pod) && pod.Status.Phase == corev1.PodRunning })))
	})
}

func TestParallelStatefulSetReplacesAnUnreadyPod(t *testing.T) {
	spec := "podManagementPolicy: " + string(appsv1.ParallelPodManagement)
	r := probedByHand(t, spec, "image: main")
	r.Plan(db(spec, newerPods))
	r.ExpectCure(v1alpha1.DropField)
	rollToUnready(r)
	r.Finish()
	r.NS.Eventually("the chart's pod", func(g Gomega) {
		g.Expect(r.NS.Pods()).To(ConsistOf(HaveField("Spec.Containers", ConsistOf(HaveField("Image", "newer")))))
	})
}

func TestUndoNamesAPodThatTheStatefulSetWillNotReplace(t *testing.T) {
	r := probedByHand(t, "", "image: main")
	r.Plan(db("", "image: main, "+tcpProbe))
	rollToUnready(r)
	r.ExpectLeft("drop-field", "delete pod db-0")
	r.Expect(apitest.Get[appsv1.StatefulSet](r.NS, "db").Spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet).NotTo(BeNil())
}
