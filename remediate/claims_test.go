package remediate_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestClaimsThatWereChangedByHand(t *testing.T) {
	r := remedytest.New(t)
	// Somebody has made this claim ahead of its replica, with another access mode and class.
	r.NS.Create(remedytest.Claim("data-db-1", corev1.ReadWriteMany, "storageClassName: "+apitest.Shared))
	r.Install(remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, "1Gi", "data")))
	r.ByHand(kube.Claims, "data-db-0", `{"op": "replace", "path": "/spec/resources/requests/storage", "value": "3Gi"}`)
	r.Diagnose = func(ctx context.Context, request remediate.Request, _ string) (*remediate.Plan, error) {
		return remediate.Claims{}.Plan(ctx, request)
	}
	r.Expect(r.Look()).To(BeNil())

	r.Release.Update(remedytest.MigrateClaims)
	r.Expect(r.Look()).To(And(HaveField("Drift", true), HaveField("Blockers", ConsistOf(And(
		HaveField("Name", "data-db-1"), HaveField("Remedy", v1alpha1.MigratePVC), HaveField("Cause", ContainSubstring("The StatefulSet has not set")))))))
}

func TestExpansionLowersNobodysRequest(t *testing.T) {
	db := func(size string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, size, "data"))
	}
	r := remedytest.Planned(t, db("1Gi"), db("2Gi"))
	r.NS.Pause(apitest.Provision)
	r.ByHand(kube.Claims, "data-db-0", `{"op": "replace", "path": "/spec/resources/requests/storage", "value": "3Gi"}`)
	r.Expect(r.Play()).To(BeEmpty())
	r.Expect(r.Record("expand").Left).To(BeTrue())
	r.Expect(kube.Text(r.Live(kube.Claims, "data-db-0"), "spec.resources.requests.storage")).To(Equal("3Gi"))
}
