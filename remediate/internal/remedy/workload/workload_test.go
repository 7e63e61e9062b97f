package workload_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func planned(t *testing.T, kind string) *remedytest.Run {
	return remedytest.Planned(t, remedytest.Workload(kind, "web", "old", ""), remedytest.Workload(kind, "web", "new", ""))
}

// expectAdopted waits until the workload counts the same pods as its own, and as up to date.
func expectAdopted(r *remedytest.Run, pods []types.UID, tier string) {
	r.NS.Settle()
	r.Expect(r.PodUIDs()).To(Equal(pods))
	r.Expect(r.NS.Pods()).To(HaveEach(And(
		HaveField("Labels", HaveKeyWithValue("tier", tier)), HaveField("OwnerReferences", HaveLen(1)), HaveField("DeletionTimestamp", BeNil()))))
}

func TestPodsKeepRunningForwardAndBack(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			r := planned(t, kind)
			r.ExpectCure(v1alpha1.OrphanWorkload, "relabelled and keep running")
			pods := r.PodUIDs()
			r.Do("recreate")
			expectAdopted(r, pods, "new")
			r.Abort()
			expectAdopted(r, pods, "old")
		})
	}
}

func TestUndoKeepsANewerSize(t *testing.T) {
	r := planned(t, "Deployment")
	r.Do("recreate")
	apitest.Change(r.NS, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(2)) })
	r.NS.Settle()
	pods := r.PodUIDs()
	r.Expect(pods).To(HaveLen(2))
	r.Abort()
	expectAdopted(r, pods, "old")
}

func TestNothingIsDeletedIfAReplicaSetCouldNotReturn(t *testing.T) {
	r := planned(t, "Deployment")
	before := apitest.Get[appsv1.Deployment](r.NS, "web")
	r.NS.RefuseToCreate("replicasets", "object.spec.selector.matchLabels.tier == 'old'")
	r.ExpectFailure("recreate", "has to be recreated too, and it could not be put back")
	r.Expect(apitest.Get[appsv1.Deployment](r.NS, "web")).To(And(HaveField("UID", before.UID), HaveField("DeletionTimestamp", BeNil())))
}
