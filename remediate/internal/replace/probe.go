package replace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// try dry-runs the creation of an object that would take the live one's place, under another name.
func (h Handling) try(ctx context.Context, c client.Writer, obj, live *kube.Object) (*kube.Object, error) {
	probe, name := h.Fresh(obj), otherName(obj.GetName())
	if h.SameName {
		// The server checks the name last, so "already exists" means that all else was accepted.
		return probe, client.IgnoreAlreadyExists(c.Create(ctx, probe, client.DryRunAll))
	}
	probe.SetName(name)
	if h.Unique != nil {
		h.Unique(probe, live)
	}
	return probe, renamed(c.Create(ctx, probe, client.DryRunAll), name, obj.GetName())
}

// Probe returns an object that would take the live one's place, as the server defaults it.
func (h Handling) Probe(ctx context.Context, c client.Writer, obj, live *kube.Object) (*kube.Object, error) {
	probe, err := h.try(ctx, c, obj, live)
	if err != nil && (h.Probed == nil || !kube.IsOverQuota(err)) {
		return nil, err
	}
	probe = h.Fresh(probe)
	probe.SetName(obj.GetName())
	if h.Probed != nil {
		h.Probed(probe, obj, live, err == nil)
	}
	return probe, nil
}

// Prove returns an error if the live object must not be deleted, because the server would refuse either its successor or putting it back.
func (h Handling) Prove(ctx context.Context, c client.Client, successor, live *kube.Object) error {
	if err := h.Accepted(ctx, c, successor, live); err != nil {
		return fmt.Errorf("its replacement is refused: %w", err)
	}
	if err := h.Accepted(ctx, c, live, live); err != nil {
		return fmt.Errorf("it could not be put back, since it would be refused as it is now: %w", err)
	}
	return nil
}

// Accepted returns why the server would refuse an object in the live one's place, or nil.
// A quota that is exactly full does not count, since the server checks it last, and the delete makes room.
func (h Handling) Accepted(ctx context.Context, c client.Client, obj, live *kube.Object) error {
	_, refusal := h.try(ctx, c, obj, live)
	if !kube.IsOverQuota(refusal) {
		return kube.Redact(obj.GetKind(), refusal)
	}
	var quotas corev1.ResourceQuotaList
	if err := c.List(ctx, &quotas, client.InNamespace(obj.GetNamespace())); err != nil {
		return err
	}
	for _, quota := range quotas.Items {
		for name, hard := range quota.Status.Hard {
			if used := quota.Status.Used[name]; used.Cmp(hard) > 0 && strings.Contains(refusal.Error(), string(name)+"=") {
				return step.Failf("quota %s is overdrawn on %s, so nothing could take its place: raise the quota", quota.Name, name)
			}
		}
	}
	return nil
}

// otherName returns a name for a probe. It is valid wherever name is valid, and it is longer only if name is short.
func otherName(name string) string {
	suffix := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:6]
	if len(name) <= 40 {
		return name + suffix
	}
	return name[:len(name)-len(suffix)] + suffix
}

// renamed replaces the probe's name in an error with the name that users know.
func renamed(err error, from, to string) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.Message = strings.ReplaceAll(status.ErrStatus.Message, from, to)
	}
	return err
}
