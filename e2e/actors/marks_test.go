//go:build e2e

package actors

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestMigrationMarkRemoved(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		step       string
		alsoNew    bool
		abort      bool
		wantAccess corev1.PersistentVolumeAccessMode
	}{
		"fenced":         {step: "Start the final copy", wantAccess: charts.RWX},
		"fenced-aborted": {step: "Start the final copy", abort: true, wantAccess: charts.RWO},
		"cut-over":       {step: "Bind", wantAccess: charts.RWX},
		"cut-over-both":  {step: "Bind", alsoNew: true, wantAccess: charts.RWX},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			meanwhile := f.ControllerHeldAt(c.step)
			f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO)), f.OwnShard(), fixture.Allow("migrate-pvc"))
			// Only the claim ties this consumer to the release.
			f.Apply(harness.Writer("web", "data"))
			before := f.Baseline().Hammer("web", "data")
			f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX)))
			meanwhile(func() {
				volumes := []string{before.Volumes["data"].Name}
				if c.alsoNew {
					volumes = append(volumes, f.Claim("data").Spec.VolumeName)
				}
				for _, volume := range volumes {
					f.Expect(harness.Object[corev1.PersistentVolume](f.Release, volume).Annotations).To(HaveKey(v1alpha1.MigrationAnnotation))
					f.Kubectl("annotate", "pv", volume, v1alpha1.MigrationAnnotation+"-")
				}
				if c.abort {
					abortPlan(f)
				}
			})
			if c.abort {
				f.Await(v1alpha1.PhaseAborted)
				f.ExpectOldVolumes(before)
			} else {
				f.Expect(f.Repaired().Status.Backups).To(ConsistOf(HaveField("Claim", "data")))
			}
			f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(1)))
			before.Intact()
			f.Expect(harness.Object[corev1.PersistentVolume](f.Release, f.Claim("data").Spec.VolumeName).Spec).To(And(
				HaveField("AccessModes", ConsistOf(c.wantAccess)), HaveField("PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete)))
		})
	}
}
