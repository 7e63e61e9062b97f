//go:build e2e

package remedies

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

var harborClaims = []string{"harbor-registry", "harbor-jobservice"}

func harborChart() harness.Chart { return harness.ChartDir(filepath.Join("testdata", "harbor")) }

func harborValues(accessMode, more string) harness.Edit {
	return harness.Values(fmt.Sprintf("{storageClass: %s, accessMode: %s, %s}", provisioner.Shared, accessMode, more))
}

// TestHarbor is set up as on Sylva, so its two runs take turns with the namespaces.
func TestHarbor(t *testing.T) {
	t.Parallel()
	helms := []harness.Helm{harness.Helm4, harness.Helm3}
	if testing.Short() {
		helms = helms[:1]
	}
	// The cases have the same namespaces, so they run one after the other.
	for _, helm := range helms {
		t.Run(fmt.Sprint(helm), func(t *testing.T) {
			testHarbor(fixture.New(t, helm, harness.Options{Name: "harbor", Namespace: "sylva-system", Target: "harbor", Restricted: true}))
		})
	}
}

func testHarbor(f *fixture.Fixture) {
	f.Install(harborChart(), harborValues(charts.RWO, "tier: gold"), harness.Retries(3), func(hr *helmv2.HelmRelease) {
		hr.Spec.DriftDetection = &helmv2.DriftDetection{Mode: helmv2.DriftDetectionEnabled}
	})
	before := f.Baseline()
	for _, name := range harborClaims {
		before.Hammer(name, name)
	}

	changes := f.Changes()
	f.Publish(harborChart(), harborValues(charts.RWX, "tier: gold"))
	f.Expect(conditions.GetMessage(f.WaitStalled(), meta.StalledCondition)).To(Equal("Failed to upgrade after 4 attempt(s)"))
	plan := f.Await(v1alpha1.PhaseAwaitingApproval)
	f.Expect(f.Remediations()).To(HaveLen(1), "one plan for all four attempts, though the Secret differs in each")
	f.Expect(plan.Status.Blockers).To(HaveLen(2))
	f.Expect(plan.Status.Blockers).To(HaveEach(And(
		HaveField("Kind", "PersistentVolumeClaim"), HaveField("Namespace", "harbor"), HaveField("Name", BeElementOf(harborClaims)),
		HaveField("Remedy", v1alpha1.MigratePVC), HaveField("Changes", ConsistOf(v1alpha1.Change{Field: "spec.accessModes", Old: charts.RWO, New: charts.RWX})))))
	f.Expect(changes()).To(BeEmpty())

	// The command in the event is run as it stands.
	command := policy.ApproveCommand(f.Get(), plan.Status.PlanID)
	f.AwaitEvent(v1alpha1.ReasonPlanReady, command)
	harness.Kubectl(f.T, strings.Fields(command)[1:]...)
	done := f.Repaired()
	before.Intact()
	f.Expect(changes()).NotTo(BeEmpty(), "the audit sees the controller")
	f.Expect(done.Status.Approval).To(And(HaveField("Annotation", v1alpha1.ApproveAnnotation), HaveField("Manager", policy.ApprovalManager)))
	f.Expect(done.Status.Backups).To(HaveLen(2))
	for _, backup := range done.Status.Backups {
		f.Expect(f.Claim(backup.Claim).Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
		kept := f.Claim(backup.Name)
		f.Expect(kept.Spec.VolumeName).To(Equal(before.Volumes[backup.Claim].Name))
		f.Expect(fmt.Sprint(kept.Labels, kept.Annotations)).NotTo(MatchRegexp(`helm\.sh|Helm|fluxcd`))
	}
	expectWholeStory(f, done)

	f.Install(harborChart(), harborValues(charts.RWX, ""))
	for _, name := range harborClaims {
		f.Expect(f.Claim(name).Labels).NotTo(HaveKey("tier"))
	}
}

func expectWholeStory(f *fixture.Fixture, done *v1alpha1.Remediation) {
	var printed corev1.EventList
	output := harness.Kubectl(f.T, "events", "-n", f.Namespace, "--for", "helmrelease/harbor", "-o", "json")
	f.Expect(json.Unmarshal([]byte(output), &printed)).To(Succeed())
	var reasons []string
	for _, event := range printed.Items {
		if event.Source.Component == v1alpha1.Component && event.InvolvedObject.UID == done.Status.ReleaseUID {
			reasons = append(reasons, event.Reason)
		}
	}
	cutOver := []string{"ConsumerStopped", "Fenced", "Copied", "CutOver", "ConsumerStarted"}
	if !f.MoversStandBy() {
		cutOver = slices.Insert(cutOver, 0, "CopyStarted")
	}
	f.Expect(reasons).To(Equal(slices.Concat(
		[]string{"BlockerFound", "BlockerFound", "PlanReady", "Approved", "Suspended", "VolumeRetained", "ClaimCreated", "CopyStarted", "Copied"},
		cutOver, cutOver, []string{"CleanedUp", "Confirmed", "RetryRequested", "RemediationSucceeded"})))
	f.AwaitEvent(v1alpha1.ReasonSucceeded, append(harborClaims, "Consumers were stopped for", "harbor/"+done.Status.Backups[1].Name)...)

	// Each step's own event is on the one or on the other.
	all := output + harness.Kubectl(f.T, "events", "-n", f.Namespace, "--for", "remediation/"+done.Name, "-o", "json")
	for _, s := range done.Status.Steps {
		f.Expect(all).To(ContainSubstring(s.Message), s.Name)
	}

	status, err := json.Marshal(done)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(output+string(status)+harness.ControllerLog()).NotTo(MatchRegexp("random-[A-Za-z0-9]{16}|cmFuZG9tL"), "the Secret's value")
}

// Going back to ReadWriteOnce takes Recreate too, which server-side apply refuses over the defaulted rollingUpdate.
func TestHarborBackToReadWriteOnce(t *testing.T) {
	t.Parallel()
	harness.ForEachHelm(t, func(t *testing.T, helm harness.Helm) {
		f := fixture.New(t, helm, harness.Options{Name: "harbor", Restricted: true})
		f.Install(harborChart(), harborValues(charts.RWX, ""), fixture.Allow("migrate-pvc=harbor-*, switch-strategy"))
		before := f.Baseline().Hammer("harbor-registry", "harbor-registry")
		f.Publish(harborChart(), harborValues(charts.RWO, "strategy: Recreate"))
		done := f.Repaired()
		before.Intact()
		if helm == harness.Helm4 {
			f.Expect(done.Status.Remedies).To(Equal("migrate-pvc,switch-strategy"))
		}
		for _, name := range harborClaims {
			f.Expect(f.Claim(name).Status.AccessModes).To(ConsistOf(corev1.ReadWriteOnce))
			f.Expect(harness.Object[appsv1.Deployment](f.Release, name).Spec.Strategy).To(Equal(appsv1.DeploymentStrategy{Type: "Recreate"}))
		}
	})
}

// TestRealHarborChart runs only with HARBOR_CHART set to a copy of Harbor's own chart. Its images are not pulled,
// so the pods mount their claims and never start.
func TestRealHarborChart(t *testing.T) {
	dir := os.Getenv("HARBOR_CHART")
	if dir == "" {
		t.Skip("set HARBOR_CHART to the chart's directory")
	}
	fixture.UnderBothHelms(t, harness.Options{Name: "harbor", SeparateTarget: true}, func(f *fixture.Fixture) {
		values := func(mode, strategy, databaseSize string) harness.Edit {
			return harness.Values(fmt.Sprintf(`{imagePullPolicy: Never, expose: {type: clusterIP, tls: {auto: {commonName: harbor}}},
updateStrategy: {type: %[3]s}, persistence: {persistentVolumeClaim: {database: {size: %[4]s},
registry: {storageClass: %[1]s, accessMode: %[2]s}, jobservice: {jobLog: {storageClass: %[1]s, accessMode: %[2]s}}}}}`,
				provisioner.Shared, mode, strategy, databaseSize))
		}
		f.Install(harness.ChartDir(dir), values(charts.RWO, "Recreate", "1Gi"), harness.NoWait, harness.Retries(1))
		for _, name := range harborClaims {
			f.Expect(os.WriteFile(filepath.Join(f.ClaimDir(name), "file"), []byte(name), 0o600)).To(Succeed())
		}
		expectClaims := func(mode corev1.PersistentVolumeAccessMode) {
			f.ExpectNoLeftovers()
			for _, name := range harborClaims {
				f.Expect(f.Claim(name).Status.AccessModes).To(ConsistOf(mode))
				f.Expect(os.ReadFile(filepath.Join(f.ClaimDir(name), "file"))).To(BeEquivalentTo(name))
			}
		}

		f.Publish(harness.ChartDir(dir), values(charts.RWX, "RollingUpdate", "2Gi"))
		plan := f.Await(v1alpha1.PhaseAwaitingApproval)
		// Under server-side apply the rollback to Recreate is refused too. Flux then rolls back for ever, which prunes
		// the failed revision. Our first hold ends without a repair, and lifting it makes Flux attempt the upgrade anew.
		f.WaitFor("stalled or looping", func(hr *helmv2.HelmRelease) bool { return conditions.IsStalled(hr) || hr.Status.Failures >= 7 })
		f.Expect(f.Remediations()).To(HaveLen(1))
		f.Expect(plan.Status.Blockers).To(ConsistOf(
			HaveField("Name", "harbor-registry"), HaveField("Name", "harbor-jobservice"),
			And(HaveField("Name", "harbor-database"), HaveField("Fields", ConsistOf("spec.volumeClaimTemplates")))))
		f.Approve(plan)
		first := f.Repaired()
		expectClaims(corev1.ReadWriteMany)

		f.Publish(harness.ChartDir(dir), values(charts.RWO, "Recreate", "2Gi"), fixture.Allow("migrate-pvc=harbor-*, switch-strategy"))
		f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "reverses the migration")
		f.Approve(f.Await(v1alpha1.PhaseAwaitingApproval, first))
		f.Repaired(first)
		expectClaims(corev1.ReadWriteOnce)
	})
}
