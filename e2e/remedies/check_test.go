//go:build e2e

package remedies

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// commit returns the HelmRelease as a pull request would have it.
func commit(f *fixture.Fixture, edit harness.Edit) string {
	hr := f.Get()
	edit(hr)
	text, err := json.Marshal(map[string]any{
		"apiVersion": helmv2.GroupVersion.String(), "kind": helmv2.HelmReleaseKind, "metadata": map[string]any{"name": hr.Name}, "spec": hr.Spec,
	})
	f.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func TestApprovalInTheSameCommit(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{Name: "harbor", SeparateTarget: true}, func(f *fixture.Fixture) {
		f.Install(harborChart(), harborValues(charts.RWO, ""))
		f.Expect(f.CompareRender()).To(BeNumerically(">", 4))
		wider := harborValues(charts.RWX, "")
		checked := f.CLI(commit(f, wider), "check", "-f", "-", "--chart", f.Archive)
		f.Expect(checked).To(fixture.ExitsWith(3, "migrate-pvc"))
		id := regexp.MustCompile(v1alpha1.ApproveAnnotation + `: "(\w+)"`).FindStringSubmatch(checked.Out)[1]
		f.Publish(harborChart(), wider, harness.Annotation(v1alpha1.ApproveAnnotation, id))
		f.Expect(f.Repaired().Status.PlanID).To(Equal(id))
	})
}

func TestPinnedReleaseIsReadyWithNoDeletion(t *testing.T) {
	needRealFlux(t)
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(threeBlockers(false))
		before := f.Baseline()
		uids := func() string {
			return f.Kubectl("get", "pvc,service,statefulset,pod", "-o", "jsonpath={.items[*].metadata.uid}")
		}
		objects := uids()
		f.Publish(threeBlockers(true))
		f.Await(v1alpha1.PhaseAwaitingApproval)
		printed := regexp.MustCompile(`(?m)^  spec:\n(    .*\n)+`).FindString(f.CLI("", "plan", f.Name, "--pin").Out)
		f.Update(func(hr *helmv2.HelmRelease) { f.Expect(yaml.Unmarshal([]byte(printed), hr)).To(Succeed()) })
		f.WaitReady()
		f.Await(v1alpha1.PhaseSuperseded)
		f.ExpectOldVolumes(before)
		f.Expect(uids()).To(Equal(objects))
		f.Expect(f.CompareRender()).To(BeNumerically(">", 4))
	})
}

// TestRenderOfOtherCharts takes folders from E2E_CHARTS, separated by colons. None of their pods runs.
func TestRenderOfOtherCharts(t *testing.T) {
	if os.Getenv("E2E_CHARTS") == "" {
		t.Skip("set E2E_CHARTS to the charts' folders")
	}
	needRealFlux(t)
	for dir := range strings.SplitSeq(os.Getenv("E2E_CHARTS"), ":") {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, harness.Helm3, harness.Options{Name: filepath.Base(dir)})
			f.Apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: 0}}}")
			f.Install(harness.ChartDir(dir), harness.NoWait, func(hr *helmv2.HelmRelease) {
				hr.Spec.Install.DisableHooks, hr.Spec.Upgrade.DisableHooks = true, true
				hr.Spec.CommonMetadata = &helmv2.CommonMetadata{Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"note": "b"}}
			})
			// Only an upgrade looks up what a later render finds.
			f.Install(harness.ChartDir(dir))
			f.Expect(f.CompareRender()).NotTo(BeZero())
			f.Expect(f.CLI("", "check", f.Name, "--chart", f.Archive)).To(fixture.ExitsWith(0, "1 clear"))
		})
	}
}
