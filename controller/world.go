package controller

import (
	"context"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// world answers a running plan's questions about Flux and other plans.
type world struct {
	pass    *pass.Pass
	rem     *v1alpha1.Remediation
	plan    *remediate.Plan
	cluster kube.Cluster
	// fresh is set while no step has run since the release was read.
	fresh bool
}

func (w *world) readRelease(ctx context.Context) error {
	if w.fresh {
		w.fresh = false
		return nil
	}
	hr := &helmv2.HelmRelease{}
	if err := w.pass.Client.Get(ctx, w.pass.Key, hr); err != nil {
		return err
	}
	w.pass.Release = hr
	return nil
}

func (w *world) Interrupted(ctx context.Context) (*v1alpha1.Stop, error) {
	if err := w.readRelease(ctx); err != nil {
		return nil, err
	}
	return policy.Interruption(w.pass.Release, w.rem, w.plan), nil
}

func (w *world) Outdated(ctx context.Context, partlyDone bool) (*v1alpha1.Stop, error) {
	if partlyDone {
		// A lost hold no longer stops such a plan, so Flux may have been at work.
		switch helm, err := w.Helm(ctx); {
		case err != nil:
			return nil, err
		case helm.Upgraded > 0:
			return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: fmt.Sprintf("Helm has deployed revision %d since", helm.Upgraded)}, nil
		case w.plan.MigratesTemplateClaims && !w.rem.Status.Run.AwaitsWindow || w.pass.Release.DeletionTimestamp != nil:
			// No upgrade would fail on the claims that are left, so the plan finishes them, unless that keeps a commit waiting for a window.
			return nil, nil
		}
	}
	why, err := flux.ChangeBehindShield(ctx, w.pass.Client, w.rem.Status.Run.Shield)
	if why == "" && err == nil {
		why, err = flux.Outdated(ctx, w.pass.Client, w.pass.Release)
	}
	if why == "" {
		return nil, err
	}
	// A plan that is past its point of no return has gone on despite a person's abort, which still counts as one.
	if stop := policy.Interruption(w.pass.Release, w.rem, w.plan); stop != nil && !stop.Overtaken {
		return &v1alpha1.Stop{Phase: v1alpha1.PhaseAborted, Cause: why}, nil
	}
	return policy.Overtaken(why), nil
}

func (w *world) Helm(ctx context.Context) (release.Newer, error) {
	w.fresh = false
	if err := w.readRelease(ctx); err != nil || flux.HoldOf(w.pass.Release, w.rem) == flux.HoldKept {
		return release.Newer{}, err
	}
	newer, err := release.Since(ctx, w.cluster.Client, flux.Release(w.pass.Release), w.plan.Revision)
	newer.Busy = newer.Busy || !flux.IsIdle(w.pass.Release)
	return newer, err
}

func (w *world) MaxDowntime() terms.Downtime { return policy.MaxDowntime(w.pass.Release) }

func (w *world) IsRunning(ctx context.Context, remediation string) (bool, error) {
	namespace, name, _ := strings.Cut(remediation, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		return false, nil
	}
	var rem v1alpha1.Remediation
	_, err := kube.Find(ctx, w.pass.Client, namespace, name, &rem)
	return policy.IsRepairing(&rem.Status), err
}
