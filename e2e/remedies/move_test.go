//go:build e2e

package remedies

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// Under client-side apply, Helm's rollback is refused at the old claim, and so leaves the StatefulSet behind.
func TestMoveFollowsARollback(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(charts.Data(provisioner.Shared, charts.RWO), fixture.Allow("move-claim"), fixture.Moving("data=data-web-0"), func(hr *helmv2.HelmRelease) {
			hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{RemediateLastFailure: new(true)}
		})
		f.Repaired()
		volume, load := f.Claim("data").Spec.VolumeName, harness.Hammer(f.T, f.ServiceAddress("web"))
		set := charts.StatefulSet("web", 1, "data "+provisioner.Shared+" "+charts.RWO+" 1Gi")

		// The hook runs only once the StatefulSet is Ready on the data.
		f.Publish(harness.Templates(set, charts.Edited(charts.Hook("check", "exit 1"), "pre-upgrade", "post-upgrade")))
		f.AwaitEvent(v1alpha1.ReasonCutOver, "over to claim data-web-0")
		f.AwaitEvent(v1alpha1.ReasonCutOver, "over to claim data,")
		load.WaitMore(20)
		report := load.Stop()

		f.Publish(harness.Templates(set))
		f.WaitReady()
		f.AwaitMovesOver()
		f.ExpectNoLeftovers()
		f.Expect(f.Claim("data-web-0").Spec.VolumeName).To(Equal(volume))
		f.Expect(report.Verify(f.ClaimDir("data-web-0"))).To(Succeed())
	})
}

// The failed upgrade has started the workload on its new, empty claim, so a mover has to look into that in the stop.
func TestMoveOntoAClaimInUse(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(claim string, service ...string) harness.Chart {
		return harness.Templates(charts.SharedClaim(claim, charts.RWO), charts.Workload("Deployment", "web", claim), charts.Service("peers", service...))
	}
	f.Install(chart("data"), fixture.Allow("recreate-service"), fixture.Moving("data=app"))
	volume := f.Claim("data").Spec.VolumeName
	f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "orders"), []byte("kept"), 0o600)).To(Succeed())

	f.Publish(chart("app", charts.Headless))
	f.ClaimDir("app")
	f.AwaitEvent(v1alpha1.ReasonBlockerFound, "Claim app is in use already")
	f.Update(fixture.Allow("recreate-service, move-claim"))
	f.WaitReady()
	f.AwaitEvent(v1alpha1.ReasonCutOver, "over to claim app")
	f.AwaitMovesOver()
	f.ExpectNoLeftovers()
	f.Expect(f.Claim("app").Spec.VolumeName).To(Equal(volume))
	f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("app"), "orders"))).To(BeEquivalentTo("kept"))
}

// These are the steps that check gives.
func TestHelmReleaseIsRenamedInTwoSteps(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := harness.Templates(charts.SharedClaim("'{{ .Release.Name }}-data'", charts.RWO))
	f.Install(chart)
	before := f.Claim("app-data")

	f.Update(harness.Suspend(true))
	f.Kubectl("delete", "helmrelease", f.Name)
	renamed := fixture.New(t, harness.Helm3, harness.Options{Name: "other", Namespace: f.Namespace})
	renamed.Install(chart, func(hr *helmv2.HelmRelease) {
		hr.Spec.ReleaseName, hr.Spec.TargetNamespace, hr.Spec.StorageNamespace = f.Name, f.Target, f.Namespace
	})
	f.Expect(f.Claim("app-data")).To(And(HaveField("UID", before.UID), HaveField("DeletionTimestamp", BeNil()),
		HaveField("Labels", HaveKeyWithValue("helm.toolkit.fluxcd.io/name", "other"))))
}

// TestRealAppTemplateChart runs only with APP_TEMPLATE_CHARTS set to two copies of bjw-s's chart app-template, with their library:
// one of version 3 and one of version 4, separated by a colon. Version 4 renames a release's only claim, and changes the selector.
func TestRealAppTemplateChart(t *testing.T) {
	from, to, set := strings.Cut(os.Getenv("APP_TEMPLATE_CHARTS"), ":")
	if !set {
		t.Skip("set APP_TEMPLATE_CHARTS to the directories of the chart's versions 3 and 4")
	}
	image, tag, _ := strings.Cut(harness.BusyboxImage, ":")
	// Each start of the application adds a line to a file, and an empty volume would lack the first.
	values := harness.Values(fmt.Sprintf(`{controllers: {main: {pod: {terminationGracePeriodSeconds: 1}, containers: {main: {image: {repository: %s, tag: %q},
command: [sh, -c, %q]}}}}, persistence: {data: {type: persistentVolumeClaim, accessMode: ReadWriteOnce, size: 1Gi}}}`, image, tag, "echo start >>/data/log; "+charts.IdleScript))
	for name, armed := range map[string]bool{"in a stall": false, "armed": true} {
		t.Run(name, func(t *testing.T) {
			fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
				f.Install(harness.ChartDir(from), values, fixture.Allow("move-claim, orphan-workload"))
				volume, log := f.Claim("app-data").Spec.VolumeName, filepath.Join(f.ClaimDir("app-data"), "log")
				var earlier []*v1alpha1.Remediation
				if armed {
					f.Update(fixture.Moving("app-data=app"))
					earlier = append(earlier, f.Repaired())
					f.Publish(harness.ChartDir(to))
				} else {
					f.Publish(harness.ChartDir(to))
					f.Expect(f.Await(v1alpha1.PhaseBlocked).Status.Deletions).To(ConsistOf(ContainSubstring(`"app-data=app"`)))
					f.Update(fixture.Moving("app-data=app"))
				}
				f.Repaired(earlier...)
				f.AwaitMovesOver()
				f.ExpectNoLeftovers()
				f.Expect(f.Claim("app").Spec.VolumeName).To(Equal(volume))
				f.WaitUntil("the new pod to go on with the file", func(g Gomega) { g.Expect(os.ReadFile(log)).To(HavePrefix("start\nstart\n")) })
			})
		})
	}
}
