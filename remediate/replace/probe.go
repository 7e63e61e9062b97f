package replace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Probe dry-runs the creation of an object that would take the live one's place, under another name,
// and returns it as the server defaults it.
func Probe(ctx context.Context, c client.Writer, obj, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	probe := probeFor(obj, live)
	name := probe.GetName()
	err := c.Create(ctx, probe, client.DryRunAll)
	if overQuota(err) && probe.GetKind() == "Service" {
		// A quota of one load balancer has no room for a probe, and these are all the defaults that matter.
		for path, fallback := range map[string]any{
			"spec.type": "ClusterIP", "spec.ipFamilies": Value(live, "spec.ipFamilies"), "spec.ipFamilyPolicy": Value(live, "spec.ipFamilyPolicy"),
		} {
			if Value(probe, path) == nil {
				set(probe, path, fallback)
			}
		}
	} else if err != nil {
		return nil, renamed(err, name, obj.GetName())
	}
	probe = Fresh(probe)
	probe.SetName(obj.GetName())
	if probe.GetKind() == "Service" {
		// What a dry run allocates is made up.
		Take(probe, obj, "spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort", "spec.ports")
	}
	return probe, nil
}

func probeFor(obj, live *object) *object {
	probe := Fresh(obj)
	probe.SetName(otherName(obj.GetName()))
	switch probe.GetKind() {
	case "Service":
		dropAllocated(probe, live)
	case "PriorityClass":
		// There can be only one default.
		remove(probe, "globalDefault")
	}
	return probe
}

// Accepted returns why the server would refuse an object in the live one's place, or nil.
// A quota that is just full is no reason: it is checked last, and the delete makes room.
func Accepted(ctx context.Context, c client.Client, obj, live *unstructured.Unstructured) error {
	refusal := c.Create(ctx, probeFor(obj, live), client.DryRunAll)
	if !overQuota(refusal) {
		return step.Redact(obj.GetKind(), renamed(refusal, otherName(obj.GetName()), obj.GetName()))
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

func overQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// otherName is valid wherever name is, and no longer unless name is short.
func otherName(name string) string {
	suffix := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:6]
	if len(name) <= 40 {
		return name + suffix
	}
	return name[:len(name)-len(suffix)] + suffix
}

// renamed makes an error speak of the object that users know.
func renamed(err error, from, to string) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.Message = strings.ReplaceAll(status.ErrStatus.Message, from, to)
	}
	return err
}
