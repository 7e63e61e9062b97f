package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

const testKubeconfig = `
clusters: [{name: c, cluster: {server: "https://cluster.invalid"}}]
contexts:
- {name: here, context: {cluster: c, namespace: flux}}
- {name: "site one", context: {cluster: c, namespace: flux}}
current-context: here
`

// world is a cluster that only stores objects, and the program pointed at it.
type world struct {
	*WithT
	t       *testing.T
	client  client.WithWatch
	program string
	// plan and successor are what the stand-in planner finds.
	plan, successor *v1alpha1.Plan
	backupTimeout   time.Duration
}

type result struct {
	Code     int
	Out, Err string
}

func newWorld(t *testing.T, objects ...client.Object) *world {
	useKubeconfig(t, testKubeconfig)
	name := func(o client.Object) []string { return []string{o.GetName()} }
	involved := func(o client.Object) []string { return []string{string(o.(*corev1.Event).InvolvedObject.UID)} }
	c := fake.NewClientBuilder().WithScheme(access.Scheme).WithObjects(objects...).
		WithIndex(&helmv2.HelmRelease{}, "metadata.name", name).WithIndex(&v1alpha1.Remediation{}, "metadata.name", name).
		WithIndex(&corev1.Event{}, "involvedObject.uid", involved).Build()
	return &world{WithT: NewWithT(t), t: t, client: c, program: programName, backupTimeout: time.Minute}
}

func replace[T any](t *testing.T, variable *T, value T) {
	before := *variable
	*variable = value
	t.Cleanup(func() { *variable = before })
}

// planner is a stand-in for the planning that a command does itself. Without a plan, it acts as if the user lacked the rights.
type planner struct {
	*inspect.Inspector
	plan, successor *v1alpha1.Plan
}

var errForbidden = errors.New("secrets is forbidden")

func (p planner) Plan(ctx context.Context, hr *helmv2.HelmRelease) (*remediate.Plan, error) {
	if p.plan == nil && policy.IsSpeculative(policy.WantedGoal(hr), hr) {
		// There is no cluster in which to look for a standstill.
		return &remediate.Plan{}, nil
	}
	if p.plan == nil || p.plan.Goal() != v1alpha1.GoalUpgrade {
		return p.Inspector.Plan(ctx, hr)
	}
	return &remediate.Plan{Summary: *p.plan.DeepCopy()}, nil
}

func (p planner) Restore(_ context.Context, _ *helmv2.HelmRelease, backup string) (*remediate.Plan, error) {
	if p.plan == nil || p.plan.Restore != backup {
		return nil, errForbidden
	}
	return &remediate.Plan{Summary: *p.plan.DeepCopy()}, nil
}

func (p planner) Outgrown(context.Context, *helmv2.HelmRelease, *v1alpha1.Remediation) (*v1alpha1.Plan, error) {
	if p.successor == nil {
		return nil, errForbidden
	}
	return p.successor.DeepCopy(), nil
}

// person is at a terminal, and gives one answer to each question.
type person struct{ answers []func() string }

func (p *person) Read(into []byte) (int, error) {
	if len(p.answers) == 0 {
		return 0, io.EOF
	}
	answer := p.answers[0]
	p.answers = p.answers[1:]
	return copy(into, answer()+"\n"), nil
}

// answering returns a terminal. What an answer does before it returns happens while the question is open.
func (w *world) answering(answers ...func() string) io.Reader {
	replace(w.t, &isTerminal, func(in any) bool {
		_, is := in.(*person)
		return is
	})
	return &person{answers}
}

func yes() string { return "y" }
func no() string  { return "n" }

func (w *world) editRelease(namespace string, edit func(*helmv2.HelmRelease)) {
	hr := &helmv2.HelmRelease{}
	w.Expect(w.client.Get(w.t.Context(), client.ObjectKey{Namespace: namespace, Name: "shop"}, hr)).To(Succeed())
	edit(hr)
	w.Expect(w.client.Update(w.t.Context(), hr)).To(Succeed())
}

func (w *world) editPlan(namespace, id string, edit func(*v1alpha1.Remediation)) {
	rem := &v1alpha1.Remediation{}
	w.Expect(w.client.Get(w.t.Context(), client.ObjectKey{Namespace: namespace, Name: "shop-" + id}, rem)).To(Succeed())
	edit(rem)
	w.Expect(w.client.Update(w.t.Context(), rem)).To(Succeed())
}

func useKubeconfig(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	NewWithT(t).Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
	t.Setenv("KUBECONFIG", path)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
}

func (w *world) intercept(funcs interceptor.Funcs) { w.client = interceptor.NewClient(w.client, funcs) }

func (w *world) run(args ...string) result { return w.runWith(strings.NewReader(""), args...) }

func (w *world) runWith(in io.Reader, args ...string) result {
	var out, errOut strings.Builder
	code := run(func(*rest.Config, access.Settings) (*cluster, error) {
		c := newCluster(&inspect.Inspector{Client: w.client}, w.client)
		// The stand-ins for the controller answer within the request, so one look is enough.
		c.plans.Inspector, c.plans.Patience, c.backups.Timeout = planner{c.Inspector, w.plan, w.successor}, 0, w.backupTimeout
		return c, nil
	}, append([]string{w.program}, args...), in, &out, &errOut)
	return result{code, out.String(), errOut.String()}
}

func (w *world) annotations() map[string]string {
	var hr helmv2.HelmRelease
	w.Expect(w.client.Get(w.t.Context(), client.ObjectKey{Namespace: "flux", Name: "shop"}, &hr)).To(Succeed())
	return hr.Annotations
}

func exits(code exitCode, parts ...string) OmegaMatcher {
	return And(HaveField("Code", int(code)), WithTransform(func(r result) string { return r.Out + r.Err }, containing(parts...)))
}

func containing(parts ...string) OmegaMatcher {
	matchers := make([]OmegaMatcher, len(parts))
	for i, part := range parts {
		matchers[i] = ContainSubstring(part)
	}
	return And(matchers...)
}

func failingRelease() *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "flux", Name: "shop", UID: "shop"}}
	hr.Spec.TargetNamespace = "apps"
	hr.Status.Conditions = []metav1.Condition{{
		Type: helmv2.ReleasedCondition, Status: metav1.ConditionFalse, Reason: helmv2.UpgradeFailedReason,
		Message: "timed out", LastTransitionTime: metav1.Now(),
	}}
	return hr
}

func remediation(id string, phase v1alpha1.Phase, edits ...func(*v1alpha1.RemediationStatus)) *v1alpha1.Remediation {
	rem := &v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "flux", Name: "shop-" + id, UID: types.UID(id), CreationTimestamp: metav1.Now(),
			Labels: map[string]string{v1alpha1.ReleaseLabel: "shop"},
		},
		Spec: v1alpha1.RemediationSpec{Release: "shop"},
		Status: v1alpha1.RemediationStatus{
			Phase: phase, ReleaseUID: "shop", Message: "so it goes", Plan: claimPlan(id), ReleaseRecovered: phase == v1alpha1.PhaseSucceeded,
		},
	}
	switch phase {
	case v1alpha1.PhaseAwaitingApproval:
		rem.Status.Message = "Approve with: " + policy.ApproveCommand(failingRelease(), id)
	case v1alpha1.PhaseBlocked:
		rem.Status.Problems, rem.Status.Steps = []string{"The quota has no room"}, nil
	}
	for _, edit := range edits {
		edit(&rem.Status)
	}
	return rem
}

func claimPlan(id string) v1alpha1.Plan {
	plan := v1alpha1.Plan{PlanID: id, Remedies: "migrate-pvc", Blockers: []v1alpha1.Blocker{{
		Kind: "PersistentVolumeClaim", Namespace: "apps", Name: "data", Fields: []string{"spec.accessModes"},
		Changes: []v1alpha1.Change{{Field: "spec.accessModes", Old: "ReadWriteOnce", New: "ReadWriteMany"}},
		Remedy:  v1alpha1.MigratePVC, Impact: "Deployment web stops.",
	}}}
	for _, name := range []string{"Retain the volume of data", "Copy and verify data", "Cut over data"} {
		plan.Steps = append(plan.Steps, v1alpha1.Step{Name: name, State: v1alpha1.StepPending})
	}
	return plan
}

func steps(states ...v1alpha1.StepState) func(*v1alpha1.RemediationStatus) {
	return func(status *v1alpha1.RemediationStatus) {
		for i, state := range states {
			status.Steps[i].State = state
		}
	}
}

func stuck(status *v1alpha1.RemediationStatus) {
	status.Conditions = []metav1.Condition{{Type: "Stalled", Status: metav1.ConditionTrue}}
}
