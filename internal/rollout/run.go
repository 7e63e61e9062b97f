package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Observer is told how a rollout goes.
type Observer interface {
	WaveBegins(number int)
	// Happened gets an error only with NotWithdrawn.
	Happened(event Event, m *Member, err error)
}

type runner struct {
	Observer
	client *plans.Client
	// id goes into each Remediation, so that the controller holds the other plans back even after this program has ended.
	id string
}

// Run approves the plans wave by wave, and follows each wave to its end. It returns the error of the first plan that does not succeed.
func (r *Rollout) Run(ctx context.Context, c *plans.Client, observer Observer) error {
	run := runner{observer, c, cmp.Or(r.id, rand.String(12))}
	for i, wave := range r.Waves {
		observer.WaveBegins(i + 1)
		if err := run.wave(ctx, wave, slices.Concat(r.Waves[i+1:]...)); err != nil {
			return err
		}
	}
	return nil
}

// wave follows its plans to their end. After a failure, it takes back the approvals of those that still wait, in later waves too.
func (r runner) wave(ctx context.Context, wave, later []*Member) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	updates, followed := make(chan plans.Update), map[client.ObjectKey]*Member{}
	for _, m := range wave {
		if failure == nil && m.HeldBy == nil {
			if err := r.approve(ctx, m); err != nil {
				failure = fmt.Errorf("%s: %w", m.Subject.Key, err)
			}
		}
		// A plan that is under way has to be followed, even if another could not be approved.
		if failure == nil || m.IsUnderWay() {
			followed[m.Subject.Key] = m
			go r.client.Watch(ctx, m.Remediation, updates)
		} else {
			later = append(later, m)
		}
	}
	for ctx.Err() == nil {
		for _, m := range wave {
			if followed[m.Subject.Key] != nil && (failure != nil || m.HeldBy != nil) && policy.IsWaiting(m.Remediation) && r.withdraw(ctx, m) {
				delete(followed, m.Subject.Key)
			}
		}
		// Somebody may have approved the later plans since they were shown.
		for ; failure != nil && len(later) > 0; later = later[1:] {
			r.withdraw(ctx, later[0])
		}
		if len(followed) == 0 {
			return failure
		}
		select {
		case <-ctx.Done():
		case update := <-updates:
			m := followed[update.Release]
			if m == nil {
				continue
			}
			event, err := judge(m, update)
			if update.Remediation != nil {
				m.update(update.Remediation)
			}
			m.Approved = m.Approved && event != Dropped
			if event != 0 {
				r.Happened(event, m, nil)
			}
			if event == Succeeded || err != nil {
				delete(followed, update.Release)
				failure = cmp.Or(failure, err)
			}
		}
	}
	return cmp.Or(failure, ctx.Err())
}

func (r runner) approve(ctx context.Context, m *Member) (err error) {
	rem, now := m.Remediation.DeepCopy(), &v1alpha1.Remediation{}
	switch {
	case m.Phase == v1alpha1.PhaseRunning:
		err = r.client.SetRollout(ctx, rem, r.id)
	case r.client.Kube.Get(ctx, client.ObjectKeyFromObject(rem), now) == nil && now.UID == rem.UID && now.Status.Phase == v1alpha1.PhaseSucceeded:
		// Standing consent or a colleague has got there first.
		return nil
	default:
		if rem, err = r.client.ApproveShown(ctx, m.Subject, m.Remediation, r.id); err == nil {
			m.Approved = true
			r.Happened(Approved, m, nil)
		}
	}
	if err != nil {
		return err
	}
	m.joined = rem.Spec.Rollout == r.id
	if !m.joined {
		r.Happened(NotJoined, m, nil)
	}
	return nil
}

// withdraw takes the approval off a plan that waits. It returns false if the plan has gone on meanwhile.
func (r runner) withdraw(ctx context.Context, m *Member) (settled bool) {
	var hr *helmv2.HelmRelease
	var wasApproved bool
	err := r.client.Edit(ctx, m.Subject.Key, func(now *plans.Subject) {
		hr, wasApproved = nil, policy.Approves(now.Release, m.PlanID)
		if rem := now.WithPlan(m.PlanID); rem != nil {
			hr = now.Release
			m.update(rem)
		}
		// If the plan starts just now, it is aborted before it has changed anything.
		if hr != nil && policy.IsWaiting(m.Remediation) {
			policy.Withdraw(hr, m.PlanID)
		}
	})
	switch {
	case err != nil:
		r.Happened(NotWithdrawn, m, err)
	case hr == nil:
	case !policy.IsWaiting(m.Remediation):
		return false
	case policy.ConsentTo(hr, &m.Remediation.Status.Plan) != "":
		m.Subject.Release = hr
		r.Happened(StillAllowed, m, nil)
	default:
		m.Approved = false
		if wasApproved {
			r.Happened(Withdrawn, m, nil)
		}
	}
	return true
}
