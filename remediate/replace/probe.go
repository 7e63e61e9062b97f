package replace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Probe dry-runs the creation of an object that would take the live one's place, under another name,
// and returns it as the server defaults it.
func Probe(ctx context.Context, c client.Writer, obj, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	probe := Fresh(obj)
	probe.SetName(otherName(obj.GetName()))
	switch probe.GetKind() {
	case "Service":
		dropAllocated(probe, live)
	case "PriorityClass":
		// There can be only one default.
		remove(probe, "globalDefault")
	}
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

// Accepted returns why the server would refuse an object in the live one's place, or nil.
// The quota, which is checked last, would be freed by then.
func Accepted(ctx context.Context, c client.Writer, obj, live *unstructured.Unstructured) error {
	if _, err := Probe(ctx, c, obj, live); !overQuota(err) {
		return step.Redact(obj.GetKind(), err)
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
