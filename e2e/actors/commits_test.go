//go:build e2e

package actors

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// An input is where the claim's access mode comes from. Neither moves the HelmRelease's generation.
type input struct {
	install func(*fixture.Fixture, ...harness.Edit)
	change  func(*fixture.Fixture)
	revert  func(*fixture.Fixture)
}

var inputs = map[string]input{
	"chart": {
		install: func(f *fixture.Fixture, edits ...harness.Edit) {
			f.Install(charts.Data(provisioner.Shared, charts.RWO), edits...)
		},
		change: func(f *fixture.Fixture) { f.Publish(charts.Data(provisioner.Shared, charts.RWX)) },
		revert: func(f *fixture.Fixture) {
			first := charts.Data(provisioner.Shared, charts.RWO)
			first.Version = "1.0.0"
			f.Publish(first)
		},
	},
	"values": {
		install: func(f *fixture.Fixture, edits ...harness.Edit) {
			setMode(f, charts.RWO)
			f.Install(charts.Data(provisioner.Shared, "{{ .Values.mode }}"), append(edits, func(hr *helmv2.HelmRelease) {
				hr.Spec.ValuesFrom = []meta.ValuesReference{{Kind: "ConfigMap", Name: "values"}}
			})...)
		},
		change: func(f *fixture.Fixture) {
			setMode(f, charts.RWX)
			f.Update(reconcileNow)
		},
		revert: func(f *fixture.Fixture) { setMode(f, charts.RWO) },
	},
}

func setMode(f *fixture.Fixture, mode string) {
	f.T.Helper()
	f.Apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: values}\ndata: {values.yaml: 'mode: " + mode + "'}")
}

func reconcileNow(hr *helmv2.HelmRelease) {
	harness.Annotation(meta.ReconcileRequestAnnotation, time.Now().Format(time.RFC3339Nano))(hr)
}

// awaitSupersededForGood waits until the release's only plan has seen the release recover, and has removed what it kept.
func awaitSupersededForGood(f *fixture.Fixture) {
	f.T.Helper()
	f.WaitUntil("the plan to end for good", func(g Gomega) {
		g.Expect(f.Remediations()).To(ConsistOf(And(HaveField("Status.Phase", v1alpha1.PhaseSuperseded), HaveField("Status.Run.SetAside", false))))
	})
}

func TestRevertedBeforeTheStart(t *testing.T) {
	t.Parallel()
	for name, in := range inputs {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			in.install(f)
			before, pods := f.Baseline(), f.PodUIDs("web")
			in.change(f)
			f.WaitStalled()
			// As if helm-controller had not got round to the release yet.
			f.Update(harness.Label(harness.HelmLabel, string(harness.NoHelm)))
			plan := f.Await(v1alpha1.PhaseAwaitingApproval)
			changes := f.Changes()
			in.revert(f)
			f.Approve(plan)
			f.WaitUntil("the plan to say why it waits", func(g Gomega) {
				g.Expect(f.Remediations()).To(ConsistOf(HaveField("Status.Message", fixture.Containing("Allowed, but waiting", "the "+name+" ha"))))
			})

			f.Update(harness.Label(harness.HelmLabel, string(harness.Helm3)), reconcileNow)
			f.WaitReady()
			f.Await(v1alpha1.PhaseSuperseded)
			f.Expect(changes()).To(BeEmpty())
			f.Expect(f.PodUIDs("web")).To(Equal(pods))
			f.ExpectOldVolumes(before)
		})
	}
}

func TestRevertedInMidPlan(t *testing.T) {
	t.Parallel()
	for name, in := range inputs {
		for point, step := range map[string]string{"stop": "Create a backup claim", "cut-over": "Copy and verify the changes"} {
			t.Run(name+"-before-"+point, func(t *testing.T) {
				f := fixture.UnderOneHelm(t, harness.Options{})
				meanwhile := f.ControllerHeldAt(step)
				in.install(f, f.OwnShard(), fixture.Allow("migrate-pvc"))
				before, pods, claim := f.Baseline().Hammer("web", "data"), f.PodUIDs("web"), f.Claim("data").UID
				in.change(f)
				meanwhile(func() { in.revert(f) })

				f.AwaitEvent(v1alpha1.ReasonSuperseded, "the "+name+" ha", "changed since Flux's last attempt", "was put back")
				f.WaitReady()
				awaitSupersededForGood(f)
				f.ExpectOldVolumes(before)
				before.Intact()
				f.Expect(f.Claim("data").UID).To(Equal(claim))
				if point == "stop" {
					f.Expect(f.PodUIDs("web")).To(Equal(pods))
				}
			})
		}
	}
}

func TestDependsOnRewrittenDuringTheCopy(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	harness.NewRelease(t, harness.Helm3, harness.Options{Name: "root", Namespace: f.Namespace}).Install(harness.Templates(charts.Service("root")))
	meanwhile := f.ControllerHeldAt("Copy and verify data")
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	dependOn := func(root helmv2.DependencyReference) {
		generation := f.Get().Generation
		f.Update(func(hr *helmv2.HelmRelease) { hr.Spec.DependsOn = []helmv2.DependencyReference{root} })
		f.Expect(f.Get().Generation).To(BeNumerically(">", generation))
	}
	meanwhile(func() {
		dependOn(helmv2.DependencyReference{Name: "root"})
		dependOn(helmv2.DependencyReference{Name: "root", Namespace: f.Namespace})
	})

	f.Repaired()
	before.Intact()
	f.Expect(f.Remediations()).To(HaveLen(1))
	f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	f.Expect(f.Get().Spec.DependsOn).To(ConsistOf(HaveField("Namespace", f.Namespace)))
}

func TestRevertedAfterTheMigration(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.SharedClaim("data", charts.RWO)), fixture.Allow("migrate-pvc"))
	f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "file"), []byte("kept"), 0o644)).To(Succeed())
	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWX)))
	first := f.Repaired()
	migrated, generation := f.Baseline(), f.Get().Generation

	f.Publish(harness.Templates(charts.SharedClaim("data", charts.RWO)))
	f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "reverses")
	f.ExpectSteady("no suspension", func(g Gomega) { g.Expect(f.Get().Generation).To(Equal(generation)) })
	f.ExpectOldVolumes(migrated)

	f.Approve(f.Await(v1alpha1.PhaseAwaitingApproval, first))
	f.Repaired(first)
	f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteOnce))
	f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("data"), "file"))).To(BeEquivalentTo("kept"))
}
