package statefulset_test

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// oldServer stands in for Kubernetes 1.31, which refuses to change revisionHistoryLimit.
type oldServer struct{ client.Client }

func (c oldServer) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	err := c.Client.Patch(ctx, obj, patch, options...)
	if set, ok := obj.(*kube.Object); err == nil && ok && set.GetKind() == kube.StatefulSets.Kind {
		if live, _ := kube.RefTo(set).Get(ctx, c); !kube.Same(live, set, "spec.revisionHistoryLimit") {
			return apierrors.NewInvalid(kube.StatefulSets.GroupKind(), set.GetName(), field.ErrorList{field.Forbidden(field.NewPath("spec"), "updates are forbidden")})
		}
	}
	return err
}

func withHistory(limit int, size string) string {
	return remedytest.Workload("StatefulSet", "db", "old", fmt.Sprintf("revisionHistoryLimit: %d, %s", limit, remedytest.Templates(apitest.Standard, size, "data")))
}

func TestRevisionHistoryLimitCountsOnlyWhereItIsRefused(t *testing.T) {
	r := remedytest.Planned(t, withHistory(10, "1Gi"), withHistory(3, "2Gi"))
	r.Expect(r.Status.Blockers[0].Fields).To(ConsistOf("spec.volumeClaimTemplates"))

	manifest := withHistory(3, "2Gi")
	r.Diagnose = func(ctx context.Context, request remediate.Request, _ string) (*remediate.Plan, error) {
		request.Cluster.Client = oldServer{request.Cluster.Client}
		return remediate.Preview(ctx, request, manifest)
	}
	r.Expect(r.Look().Blockers[0].Fields).To(ConsistOf("spec.volumeClaimTemplates", "spec.revisionHistoryLimit"))
	manifest = withHistory(3, "1Gi")
	r.Expect(r.Look().Blockers[0].Fields).To(ConsistOf("spec.revisionHistoryLimit"))
	r.ExpectCure(v1alpha1.OrphanStatefulSet, "pods keep running")
	pods := r.PodUIDs()
	r.Expect(r.Play()).To(BeEmpty())
	r.Expect(r.Look().Blockers).To(BeEmpty())
	r.Expect(r.PodUIDs()).To(Equal(pods))
}
