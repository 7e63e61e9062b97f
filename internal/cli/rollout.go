package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// rollout approves plans wave by wave, until one does not succeed.
type rollout struct {
	*cluster
	s *screen
	// id goes into each plan's Remediation, by which the controller holds the others back after this command has ended.
	id string
}

func (r rollout) run(ctx context.Context, waves [][]*member) error {
	for i, wave := range waves {
		r.s.heading("Wave %d of %d", i+1, len(waves))
		err := r.runWave(ctx, wave, slices.Concat(waves[i+1:]...))
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			err = exitTimedOut
		case errors.Is(err, context.Canceled):
			err = exitInterrupted
		}
		if err != nil {
			r.s.heading("Stopped in wave %d of %d. No further plan is approved, and those that still have an approval go on.", i+1, len(waves))
			return err
		}
	}
	if slices.ContainsFunc(slices.Concat(waves...), func(m *member) bool { return !m.heldBack }) {
		r.s.heading("Every plan that was approved has succeeded.")
	}
	return r.s.err
}

type memberNews struct {
	*member
	news
}

// runWave follows its plans to their end. After a failure it lets go of those that wait, in later waves too, and of any that is stuck.
func (r rollout) runWave(ctx context.Context, wave, later []*member) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reports, followed := make(chan memberNews), map[*member]bool{}
	for _, m := range wave {
		if failure == nil {
			failure = r.approveMember(ctx, m)
		}
		// What is under way has to be followed, even if a plan could not be approved.
		if failure == nil || m.isUnderWay() {
			followed[m] = true
			go r.relay(ctx, m, m.rem, reports)
		} else {
			later = append(later, m)
		}
	}
	for ctx.Err() == nil {
		for _, m := range wave {
			if followed[m] && (failure != nil || m.heldBack) && policy.IsWaiting(m.rem) {
				followed[m] = !r.withdraw(ctx, m)
			}
		}
		if failure != nil {
			// Somebody may have approved them since they were shown.
			for ; len(later) > 0; later = later[1:] {
				r.withdraw(ctx, later[0])
			}
		}
		if !slices.ContainsFunc(wave, func(m *member) bool { return followed[m] }) {
			return failure
		}
		select {
		case <-ctx.Done():
		case next := <-reports:
			if !followed[next.member] {
				continue
			}
			if ended, err := r.tell(next); ended {
				delete(followed, next.member)
				failure = cmp.Or(failure, err)
			}
		}
	}
	return cmp.Or(failure, ctx.Err())
}

func (r rollout) approveMember(ctx context.Context, m *member) error {
	if m.heldBack {
		return nil
	}
	rem, err := m.rem.DeepCopy(), error(nil)
	// Standing consent or a colleague may have got there first.
	now := &v1alpha1.Remediation{}
	switch {
	case m.Phase == v1alpha1.PhaseRunning:
		err = r.setRollout(ctx, rem, r.id)
	case r.Client.Get(ctx, client.ObjectKeyFromObject(rem), now) == nil && now.UID == rem.UID && now.Status.Phase == v1alpha1.PhaseSucceeded:
		return nil
	default:
		if rem, err = r.approve(ctx, m.of, m.rem, r.id); err == nil {
			m.Approved = true
			r.s.item(plain, "► ", fmt.Sprintf("%s: approved plan %s", m.of.key, m.PlanID))
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m.of.key, err)
	}
	if m.joined = rem.Spec.Rollout == r.id; !m.joined {
		r.s.item(yellow, "! ", m.of.key.String()+": a failure holds this plan back only while this command runs. "+
			"You may not patch its Remediation, or the CRD is older than this program")
	}
	return nil
}

// setRollout writes which rollout a plan is part of. To approve takes no right to do so, so a refusal leaves it as it is.
func (c *cluster) setRollout(ctx context.Context, rem *v1alpha1.Remediation, id string) error {
	if rem.Spec.Rollout == id {
		return nil
	}
	changed := rem.DeepCopy()
	changed.Spec.Rollout = id
	patch, err := client.MergeFrom(rem).Data(changed)
	if err != nil {
		return err
	}
	// The answer goes into an empty object, since an older CRD drops the field.
	stored := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Namespace: rem.Namespace, Name: rem.Name}}
	if err := c.Client.Patch(ctx, stored, client.RawPatch(types.MergePatchType, patch)); apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	rem.Spec.Rollout = stored.Spec.Rollout
	return nil
}

func (r rollout) relay(ctx context.Context, m *member, rem *v1alpha1.Remediation, reports chan<- memberNews) {
	for updates := r.watch(ctx, rem); ; {
		select {
		case <-ctx.Done():
			return
		case update := <-updates:
			select {
			case reports <- memberNews{m, update}:
			case <-ctx.Done():
			}
		}
	}
}

// tell reports whether a plan is no longer to be followed, and how it has ended.
func (r rollout) tell(next memberNews) (bool, error) {
	m, rem := next.member, next.news.rem
	if errors.Is(next.err, errDeleted) {
		r.s.item(red, "✗ ", m.of.key.String()+": its Remediation was deleted")
		return true, exitAborted
	}
	if rem == nil {
		return endsWatch(next.err), next.err
	}
	waits := rem.Status.Message != m.Message && policy.IsWaiting(rem)
	m.update(rem)
	text := fmt.Sprintf("%s: %s: %s", m.of.key, phaseOf(rem), m.Message)
	switch {
	case m.Phase == v1alpha1.PhaseSucceeded:
		r.s.item(green, "✔ ", text)
		return true, nil
	case hasEnded(rem) || policy.IsStuck(rem):
		r.s.item(red, "✗ ", text)
		return true, outcome(rem)
	case m.joined && rem.Spec.Rollout == "" && m.Phase == v1alpha1.PhaseAwaitingApproval:
		m.Approved = false
		r.s.item(red, "✗ ", m.of.key.String()+": its plan has left the rollout, as it does when another has gone wrong")
		return true, exitFailed
	case waits:
		r.s.item(yellow, "! ", text)
	}
	return false, nil
}

// withdraw takes the approval off a plan that waits, and says what has come of that. It returns false if the plan has gone on meanwhile.
func (r rollout) withdraw(ctx context.Context, m *member) (settled bool) {
	var of *subject
	var approved bool
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if of, err = r.reread(ctx, m.of.key); err != nil {
			return err
		}
		rem := of.withPlan(m.PlanID)
		if rem == nil || of.Release == nil {
			return errDeleted
		}
		if m.update(rem); !policy.IsWaiting(rem) {
			return nil
		}
		// Should it start just now, it is aborted before it has changed anything.
		approved = policy.Approves(of.Release, m.PlanID)
		return kube.Patch(ctx, r.Client, of.Release, func() { policy.Withdraw(of.Release, m.PlanID) })
	})
	stop := r.onPlan("abort", m.of.key, m.PlanID)
	switch {
	case errors.Is(err, errDeleted):
		return true
	case err != nil:
		r.s.item(red, "! ", fmt.Sprintf("%s: its plan may still run, since no approval could be taken back: %v. To stop it: %s", m.of.key, clarify(err), stop))
		return true
	case !policy.IsWaiting(m.rem):
		return false
	}
	if consent := policy.ConsentTo(of.Release, &m.rem.Status.Plan); consent != "" {
		r.s.item(red, "! ", fmt.Sprintf("%s: its plan will still run, since %s allows it. To stop it: %s", m.of.key, consent, stop))
		return true
	}
	if m.Approved = false; approved {
		outcome := "since its plan had not started"
		if m.Phase == v1alpha1.PhaseRunning {
			outcome = "which aborts its plan before the stop. For another attempt, see: " + r.command(m.of.key.Namespace, "status", m.of.key.Name)
		}
		r.s.item(yellow, "↩ ", m.of.key.String()+": took the approval back, "+outcome)
	}
	return true
}
