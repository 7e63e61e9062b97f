package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/policy"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
)

// rollout approves plans wave by wave, until one does not succeed.
type rollout struct {
	*cluster
	s *screen
}

func (r rollout) run(ctx context.Context, waves [][]*member) error {
	for i, wave := range waves {
		r.s.heading("Wave %d of %d", i+1, len(waves))
		err := r.runWave(ctx, wave)
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			err = exitTimedOut
		case errors.Is(err, context.Canceled):
			err = exitInterrupted
		}
		if err != nil {
			r.s.heading("Stopped in wave %d of %d. No further plan is approved, and those that have been go on.", i+1, len(waves))
			return err
		}
	}
	r.s.heading("Every plan that was approved has succeeded.")
	return r.s.err
}

type memberNews struct {
	*member
	news
}

// runWave follows its plans to their end. After a failure it lets go of those that have not started, and of any that is stuck.
func (r rollout) runWave(ctx context.Context, wave []*member) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reports, followed := make(chan memberNews), map[*member]bool{}
	for _, m := range wave {
		if failure = r.approveMember(ctx, m); failure != nil {
			break
		}
		followed[m] = true
		go r.relay(ctx, m, m.rem, reports)
	}
	for len(followed) > 0 {
		if failure != nil {
			if err := r.withdraw(ctx, followed); err != nil || len(followed) == 0 {
				return errors.Join(err, failure)
			}
		}
		select {
		case <-ctx.Done():
			return cmp.Or(failure, ctx.Err())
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
	return failure
}

func (r rollout) approveMember(ctx context.Context, m *member) error {
	if m.Phase == v1alpha1.PhaseRunning {
		return nil
	}
	// Standing consent or a colleague may have got there first.
	now := &v1alpha1.Remediation{}
	if r.Client.Get(ctx, client.ObjectKeyFromObject(m.rem), now) == nil && now.UID == m.rem.UID && now.Status.Phase == v1alpha1.PhaseSucceeded {
		return nil
	}
	if _, err := r.approve(ctx, m.of, m.rem); err != nil {
		return fmt.Errorf("%s: %w", m.of.key, err)
	}
	m.Approved = true
	r.s.item(plain, "► ", fmt.Sprintf("%s: approved plan %s", m.of.key, m.PlanID))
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
	waits := rem.Status.Message != m.Message && isWaiting(rem)
	m.update(rem)
	text := fmt.Sprintf("%s: %s: %s", m.of.key, phaseOf(rem), m.Message)
	switch {
	case m.Phase == v1alpha1.PhaseSucceeded:
		r.s.item(green, "✔ ", text)
		return true, nil
	case hasEnded(rem) || policy.IsStuck(rem):
		r.s.item(red, "✗ ", text)
		return true, outcome(rem)
	case waits:
		r.s.item(yellow, "! ", text)
	}
	return false, nil
}

// isWaiting reports whether a plan has not started, or waits for its window or a slot with its application running.
func isWaiting(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval || rem.Status.Run != nil && rem.Status.Run.AwaitsWindow
}

// withdraw takes our approval off the plans that wait.
func (r rollout) withdraw(ctx context.Context, followed map[*member]bool) error {
	for m := range followed {
		if !isWaiting(m.rem) {
			continue
		}
		hr, rem := &helmv2.HelmRelease{}, &v1alpha1.Remediation{}
		if err := cmp.Or(r.Client.Get(ctx, m.of.key, hr), r.Client.Get(ctx, client.ObjectKeyFromObject(m.rem), rem)); err != nil {
			return err
		}
		if m.update(rem); !isWaiting(rem) {
			continue
		}
		// Should it start just now, it is aborted before it has changed anything.
		if err := kube.Patch(ctx, r.Client, hr, func() { policy.Withdraw(hr, m.PlanID) }); apierrors.IsConflict(err) {
			continue
		} else if err != nil {
			return err
		}
		delete(followed, m)
		if consent := policy.ConsentTo(hr, &rem.Status.Plan); consent != "" {
			r.s.item(red, "! ", fmt.Sprintf("%s: its plan will still run, since %s allows it. To stop it: %s",
				m.of.key, consent, r.command(m.of.key.Namespace, "abort", m.of.key.Name)))
			continue
		}
		m.Approved = false
		outcome := "since its plan had not started"
		if m.Phase == v1alpha1.PhaseRunning {
			outcome = "which aborts its plan before the stop. To permit another attempt, delete Remediation " + rem.Name
		}
		r.s.item(yellow, "↩ ", m.of.key.String()+": took the approval back, "+outcome)
	}
	return nil
}
