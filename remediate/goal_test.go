package remediate_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestRestoreIsNoWordOfStandingConsent(t *testing.T) {
	NewWithT(t).Expect(remediate.Names()).To(And(Equal(v1alpha1.Remedies()), Not(ContainElement(v1alpha1.RestoreBackup))))
}

// storageCounter counts the reads of Helm's storage.
type storageCounter struct {
	client.Client
	reads int
}

func (c *storageCounter) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	if _, ok := list.(*corev1.SecretList); ok {
		c.reads++
	}
	return c.Client.List(ctx, list, options...)
}

// confirm asserts that the goal reads Helm's storage once, and that it agrees with DataAtStake.
func confirm(t *testing.T, r *remedytest.Run, goal remediate.Goal) (string, *remediate.Plan) {
	t.Helper()
	request := r.Request()
	counter := &storageCounter{Client: request.Cluster.Client}
	request.Cluster.Client, request.RetriesOnResume = counter, true
	atStake, left, err := goal.Confirm(t.Context(), request)
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(counter.reads).To(Equal(1))
	r.Expect(goal.DataAtStake(t.Context(), request)).To(Equal(atStake))
	return atStake, left
}

func TestUpgradeConfirmsThatNoBlockerIsLeft(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	goal := remediate.Upgrade{Failure: flux.Failure(r.Release.Get())}
	atStake, left := confirm(t, r, goal)
	r.Expect(atStake).To(BeEmpty())
	r.Expect(left).To(HaveField("Summary.PlanID", r.Status.PlanID))

	r.Do("recreate")
	atStake, left = confirm(t, r, goal)
	r.Expect(atStake).To(BeEmpty())
	r.Expect(left).To(BeNil())
}

func TestGoalsConfirmThatNoDataIsAtStake(t *testing.T) {
	r := remedytest.Installed(t, withAddress+remedytest.Claim("data", corev1.ReadWriteOnce, ""))
	r.Plan(headless)
	upgrade, restore := remediate.Upgrade{Failure: flux.Failure(r.Release.Get())}, remediate.Restore{Backup: r.NS.Name + "/backup"}
	atStake, _ := confirm(t, r, upgrade)
	r.Expect(atStake).To(ContainSubstring("/data would be deleted"))
	atStake, _ = confirm(t, r, restore)
	r.Expect(atStake).To(BeEmpty(), "the Service still stalls the upgrade")

	r.Expect(r.NS.Client.Delete(t.Context(), r.Live(kube.Services, "peers"))).To(Succeed())
	atStake, left := confirm(t, r, restore)
	r.Expect(atStake).To(ContainSubstring("/data would be deleted"))
	r.Expect(left).To(BeNil())
}
