// Package stalled implements the remedies retry-release and delete-stuck-pod. They are for an attempt of which the API server
// refuses nothing.
package stalled

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Retry has Flux make one more attempt. Every upgrade's plan ends with that, so this remedy has no steps of its own.
var Retry = &remedy.Remedy{Name: v1alpha1.RetryRelease, Locate: locateRelease, Explain: explaining(retryImpact), Plan: planRetry}

const retryImpact = "Flux's failure counts are reset once, and it upgrades the release with the same chart and values. The chart's upgrade hooks run."

func explaining(impact string) func(message.Refusal) remedy.Explanation {
	return func(message.Refusal) remedy.Explanation { return remedy.Explanation{Does: impact} }
}

func locateRelease(_ context.Context, d *remedy.Draft, key client.ObjectKey) (*remedy.Blocker, error) {
	hr := &kube.Object{}
	hr.SetGroupVersionKind(helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind))
	hr.SetNamespace(key.Namespace)
	hr.SetName(key.Name)
	b := d.Table.NewBlocker(hr)
	b.Unlabelled = true
	return b, nil
}

func planRetry(context.Context, *remedy.Draft, *remedy.Blocker) (string, error) {
	return retryImpact, nil
}
