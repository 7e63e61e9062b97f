package rollout

import (
	"io"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

type edit = func(*helmv2.HelmRelease, *v1alpha1.Remediation)

// release returns a release whose plan has the release's name as its ID, and waits for an approval.
func release(name string, edits ...edit) *plans.Subject {
	hr, rem := &helmv2.HelmRelease{}, &v1alpha1.Remediation{}
	rem.Status.Phase, rem.Status.PlanID = v1alpha1.PhaseAwaitingApproval, name
	rem.Status.Blockers = []v1alpha1.Blocker{{Kind: "Service", Namespace: name, Name: "web", Remedy: v1alpha1.RecreateService, Changes: []v1alpha1.Change{{Old: name, New: "None"}}}}
	for _, edit := range edits {
		edit(hr, rem)
	}
	return &plans.Subject{Key: client.ObjectKey{Name: name}, Subject: policy.Subject{Release: hr, Remediations: []*v1alpha1.Remediation{rem}}}
}

func in(phase v1alpha1.Phase) edit {
	return func(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) { rem.Status.Phase = phase }
}

func approved(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	hr.Annotations = map[string]string{v1alpha1.ApproveAnnotation: rem.Status.PlanID}
}

func earlier(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) { rem.Spec.Rollout = "earlier" }
func different(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	rem.Status.Blockers[0].Changes[0].New = "other"
}
func restore(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) { rem.Status.Restore = "apps/old" }
func stuck(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) {
	rem.Status.Phase, rem.Status.Conditions = v1alpha1.PhaseRunning, []metav1.Condition{{Type: "Stalled", Status: metav1.ConditionTrue}}
}

func TestGroups(t *testing.T) {
	g, group := NewWithT(t), GroupOf(release("a").Current())
	g.Expect(GroupOf(release("b").Current())).To(And(Equal(group), HaveLen(7)))
	g.Expect(GroupOf(release("b", different).Current())).NotTo(Equal(group))
	g.Expect(GroupOf(release("b", restore).Current())).To(BeEmpty())
}

func TestWaves(t *testing.T) {
	type all = []*plans.Subject
	failed, aborted := in(v1alpha1.PhaseFailed), in(v1alpha1.PhaseAborted)
	for name, c := range map[string]struct {
		all       all
		request   Request
		waves, id string
		standings []Standing
		skipped   error
	}{
		"one goes first": {all: all{release("a"), release("b"), release("c"), release("d")}, waves: "a bc d", standings: []Standing{ToApprove, ToApprove, ToApprove, ToApprove}},
		"plans under way are the trial": {
			all:   all{release("a"), release("b", approved, earlier), release("c", in(v1alpha1.PhaseRunning)), release("d")},
			waves: "bc ad", id: "earlier", standings: []Standing{ToApprove, UnderWay, UnderWay, ToApprove},
		},
		"a restore is never selected": {all: all{release("a", restore), release("b")}, waves: "b", standings: []Standing{ToApprove}},
		"only listed IDs":             {all: all{release("a"), release("b")}, request: Request{PlanIDs: []string{"b"}}, waves: "b", standings: []Standing{NotListed, ToApprove}},
		"a blocked plan":              {all: all{release("a", in(v1alpha1.PhaseBlocked)), release("b")}, waves: "b", standings: []Standing{NotApprovable, ToApprove}, skipped: plans.Blocked},
		"an equal plan has failed": {
			all:   all{release("a", failed), release("b"), release("c", approved), release("d", different), release("e", different)},
			waves: "c d e", standings: []Standing{NotApprovable, EqualFailed, EqualFailed, ToApprove, ToApprove}, skipped: plans.Failed,
		},
		"on a release that is not selected": {all: all{release("a", failed), release("b")}, request: Request{Name: "b"}, standings: []Standing{EqualFailed}, skipped: plans.Failed},
		"the earlier rollout has halted": {
			all: all{release("a", aborted, earlier), release("b", approved, earlier)}, request: Request{Name: "b"}, waves: "b", standings: []Standing{Halted}, skipped: plans.Aborted,
		},
		"past failures, as a new rollout": {
			all: all{release("a", failed, earlier), release("b", approved, earlier)}, request: Request{Name: "b", PastFailures: true}, waves: "b", standings: []Standing{UnderWay},
		},
		"a stuck plan is not held back": {all: all{release("a", failed), release("b", stuck)}, request: Request{Name: "b"}, waves: "b", standings: []Standing{UnderWay}},
	} {
		t.Run(name, func(t *testing.T) {
			c.request.Labels, c.request.WaveSize = labels.Everything(), 2
			r := New(c.all, c.request)
			var waves string
			var standings []Standing
			for _, wave := range r.Waves {
				for _, m := range wave {
					waves += m.Name
				}
				waves += " "
			}
			for _, m := range r.Members {
				standings = append(standings, m.Standing)
			}
			NewWithT(t).Expect([]any{strings.TrimSpace(waves), r.id, standings, r.Skipped}).To(Equal([]any{c.waves, c.id, c.standings, c.skipped}))
		})
	}
}

func TestWhatHaltsARollout(t *testing.T) {
	becomes := func(edits ...edit) plans.Update { return plans.Update{Remediation: release("a", edits...).Current()} }
	waits := func(_ *helmv2.HelmRelease, rem *v1alpha1.Remediation) { rem.Status.Message = "The window is closed" }
	refused := apierrors.NewUnauthorized("expired")
	for name, c := range map[string]struct {
		update plans.Update
		event  Event
		halt   error
	}{
		"nothing new":      {becomes(earlier), 0, nil},
		"running":          {becomes(in(v1alpha1.PhaseRunning)), 0, nil},
		"waiting":          {becomes(earlier, waits), Waits, nil},
		"succeeded":        {becomes(in(v1alpha1.PhaseSucceeded)), Succeeded, nil},
		"connection lost":  {plans.Update{Err: io.EOF}, 0, nil},
		"failed":           {becomes(in(v1alpha1.PhaseFailed)), WentWrong, plans.Failed},
		"superseded":       {becomes(in(v1alpha1.PhaseSuperseded)), WentWrong, plans.Superseded},
		"blocked":          {becomes(in(v1alpha1.PhaseBlocked)), WentWrong, plans.Blocked},
		"stuck":            {becomes(stuck), WentWrong, plans.Failed},
		"left the rollout": {becomes(), Dropped, plans.Failed},
		"deleted":          {plans.Update{Err: plans.ErrDeleted}, Deleted, plans.Aborted},
		"logged out":       {plans.Update{Err: refused}, 0, refused},
	} {
		event, halt := judge(&Member{joined: true}, c.update)
		NewWithT(t).Expect([]any{event, halt}).To(Equal([]any{c.event, c.halt}), name)
	}
}
