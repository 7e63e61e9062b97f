//go:build e2e

package remedies

import (
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// The crash test has the case in which the mended upgrade has timed out.
func TestStuckPodIsDeletedWhileTheUpgradeWaits(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	set := charts.Workload("StatefulSet", "db")
	f.Install(harness.Templates(set), fixture.Allow("delete-stuck-pod"))
	f.Publish(harness.Templates(charts.Edited(set, harness.BusyboxImage, fixture.AbsentImage)), upgradeWithin(3*time.Second))
	f.WaitStalled()
	awaitStatus(f, "/db-0 cannot get its image")

	f.Publish(harness.Templates(set), upgradeWithin(time.Hour))
	f.Expect(f.Repaired().Status.Blockers).To(ConsistOf(HaveField("Name", "db-0")))
	f.Expect(f.Revisions()).To(Equal(3))
}

func TestRetryOnceTheConfigMapHasArrived(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	web := harness.Templates(charts.Edited(charts.Workload("Deployment", "web"), "name: shell,", "name: shell, envFrom: [{configMapRef: {name: settings}}],"))
	f.Publish(web, fixture.Allow("retry-release"), func(hr *helmv2.HelmRelease) { hr.Spec.Install.Timeout = &metav1.Duration{Duration: 2 * time.Second} })
	f.WaitStalled()
	f.Publish(web, harness.Retries(3), fixture.BriefWait)
	stalled := f.WaitStalled()
	f.Expect(conditions.GetReason(stalled, meta.StalledCondition)).To(Equal("MissingRollbackTarget"))
	f.AwaitEvent(v1alpha1.ReasonCauseFound, "settings")
	f.Expect(f.Remediations()).To(BeEmpty())

	// Nothing writes to the HelmRelease from here on.
	f.Apply(charts.ConfigMap("settings", "a"))
	f.Expect(f.Repaired().Status.Remedies).To(Equal("retry-release"))
	f.Expect(f.Revisions()).To(Equal(3))
}
