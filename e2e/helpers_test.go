//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

const (
	rwo = "ReadWriteOnce"
	rwx = "ReadWriteMany"
)

// fixture is a release under test, with assertions.
type fixture struct {
	*harness.Release
	*WithT
	t *testing.T
}

func newFixture(t *testing.T, helm harness.Helm, options harness.Options) *fixture {
	t.Helper()
	return &fixture{harness.NewRelease(t, helm, options), NewWithT(t), t}
}

// underBothHelms runs a test in parallel, once for each Helm.
func underBothHelms(t *testing.T, options harness.Options, test func(*fixture)) {
	t.Parallel()
	harness.ForEachHelm(t, func(t *testing.T, helm harness.Helm) { test(newFixture(t, helm, options)) })
}

// underOneHelm is for tests of what does not depend on how Helm applies.
func underOneHelm(t *testing.T, options harness.Options) *fixture {
	t.Parallel()
	return newFixture(t, harness.Helm3, options)
}

func allow(remedies string) harness.Edit {
	return harness.Annotation(v1alpha1.AllowAnnotation, remedies)
}

func (f *fixture) eventually(what string, check func(g Gomega)) {
	f.t.Helper()
	harness.Eventually(f.t, what, check)
}

func (f *fixture) remediations() []*v1alpha1.Remediation {
	f.t.Helper()
	all, err := controller.Remediations(f.t.Context(), harness.Client, f.Key())
	f.Expect(err).NotTo(HaveOccurred())
	return all
}

// await waits for a Remediation in a phase, other than the known ones. It gives up once a plan has ended otherwise.
func (f *fixture) await(phase v1alpha1.Phase, known ...*v1alpha1.Remediation) (found *v1alpha1.Remediation) {
	f.t.Helper()
	f.eventually("a Remediation that is "+string(phase), func(g Gomega) {
		var seen []string
		for _, rem := range f.remediations() {
			status := rem.Status
			if slices.ContainsFunc(known, func(k *v1alpha1.Remediation) bool { return k.UID == rem.UID }) {
				continue
			}
			if status.Phase == phase {
				found = rem
			} else if status.Phase.Finished() && status.Phase != v1alpha1.PhaseSuperseded {
				f.t.Fatalf("plan %s ended as %s, not %s: %s", status.PlanID, status.Phase, phase, status.Message)
			}
			seen = append(seen, string(status.Phase)+": "+status.Message)
		}
		g.Expect(found).NotTo(BeNil(), "there are %q", seen)
	})
	return found
}

// awaitStep waits until a step whose name starts so has begun.
func (f *fixture) awaitStep(prefix string) (running *v1alpha1.Remediation) {
	f.t.Helper()
	f.eventually("the step "+prefix, func(g Gomega) {
		running = f.await(v1alpha1.PhaseRunning)
		g.Expect(running.Status.Steps).To(ContainElement(And(
			HaveField("Name", HavePrefix(prefix)), HaveField("State", Not(Equal(v1alpha1.StepPending))))))
	})
	return running
}

func (f *fixture) approve(rem *v1alpha1.Remediation) {
	f.t.Helper()
	f.Annotate(v1alpha1.ApproveAnnotation, rem.Status.PlanID)
}

// repaired waits until a new plan has succeeded and the release is on the chart last published.
func (f *fixture) repaired(known ...*v1alpha1.Remediation) *v1alpha1.Remediation {
	f.t.Helper()
	rem := f.await(v1alpha1.PhaseSucceeded, known...)
	f.WaitReady()
	f.expectLetGo()
	return rem
}

// expectLetGo checks that the release bears nothing of a hold.
func (f *fixture) expectLetGo() {
	f.t.Helper()
	hr := f.Get()
	f.Expect(hr.Spec.Suspend).To(BeFalse(), "suspended")
	f.Expect(hr.Annotations).NotTo(HaveKey(v1alpha1.HoldAnnotation))
	f.Expect(hr.Finalizers).NotTo(ContainElement(v1alpha1.Finalizer))
}

// story returns our events as "Reason: message".
func (f *fixture) story() []string {
	f.t.Helper()
	var lines []string
	for _, event := range f.Events(v1alpha1.Component) {
		lines = append(lines, event.Reason+": "+event.Message)
	}
	return lines
}

// awaitEvent waits for an event with a reason whose message holds all the parts.
func (f *fixture) awaitEvent(reason string, parts ...string) {
	f.t.Helper()
	f.eventually("an event "+reason, func(g Gomega) {
		g.Expect(f.story()).To(ContainElement(And(HavePrefix(reason+": "), containing(parts...))))
	})
}

func containing(parts ...string) OmegaMatcher {
	matchers := make([]OmegaMatcher, len(parts))
	for i, part := range parts {
		matchers[i] = ContainSubstring(part)
	}
	return And(matchers...)
}

// changes returns what lists the controller's writes since, other than its Remediations and events.
func (f *fixture) changes() func() []string {
	requests := harness.Audit(f.t, f.Namespace, f.Target)
	return func() (changes []string) {
		for _, r := range requests() {
			if resource := r.ObjectRef.Resource; r.Writes() && resource != "remediations" && resource != "events" {
				changes = append(changes, r.Verb+" "+r.RequestURI)
			}
		}
		return changes
	}
}

func (f *fixture) claim(name string) *corev1.PersistentVolumeClaim {
	f.t.Helper()
	return harness.Object[corev1.PersistentVolumeClaim](f.Release, name)
}

func (f *fixture) list(into client.ObjectList, options ...client.ListOption) {
	f.t.Helper()
	f.Expect(f.Client.List(f.t.Context(), into, append(options, client.InNamespace(f.Target))...)).To(Succeed())
}

// podUIDs returns the pods with a label app, by name.
func (f *fixture) podUIDs(app string) map[string]types.UID {
	f.t.Helper()
	uids := map[string]types.UID{}
	for _, pod := range f.Pods(map[string]string{"app": app}) {
		uids[pod.Name] = pod.UID
	}
	return uids
}

// edited applies pairs of old and new text to a template, and fails if one does not occur.
func edited(template string, pairs ...string) string {
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(template, pairs[i]) {
			panic(fmt.Sprintf("%q is not in:\n%s", pairs[i], template))
		}
		template = strings.ReplaceAll(template, pairs[i], pairs[i+1])
	}
	return template
}
