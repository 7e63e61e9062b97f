//go:build e2e

package actors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// everyKind is a chart of one object for each remedy that replaces or patches. Version 1 needs those remedies.
// Version 2 is a further change that the API server accepts.
func everyKind(version int) harness.Chart {
	peers, settings := charts.Service("peers"), charts.ConfigMap("settings", "a")
	db, tiered, idle := charts.StatefulSet("db", 1), charts.Workload("Deployment", "tiered"), charts.Workload("Deployment", "idle")
	idle = charts.Edited(idle, "spec:\n  selector:", "spec:\n  replicas: 0\n  selector:")
	if version > 0 {
		peers, settings = charts.Service("peers", charts.Headless), charts.ConfigMap("settings", "b")
		db, tiered = charts.WithLabel(db, "db", "tier: db"), charts.WithLabel(tiered, "tiered", "tier: web")
		idle = charts.Edited(idle, "  selector:", "  strategy: {type: Recreate}\n  selector:")
	}
	if version > 1 {
		peers = charts.Edited(peers, "port: 80", "port: 81")
		settings = charts.Edited(settings, "{name: settings}", "{name: settings, labels: {newer: 'yes'}}")
		db = charts.Edited(db, "args: [", "args: [-linger=1ms")
		tiered, idle = charts.Edited(tiered, "100000", "200000"), charts.Edited(idle, "100000", "200000")
	}
	return harness.Templates(peers, settings, db, tiered, idle)
}

// standing returns all of everyKind's objects that an undo could change.
func standing(f *fixture.Fixture) map[string]any {
	f.T.Helper()
	peers, settings := f.Service("peers"), harness.Object[corev1.ConfigMap](f.Release, "settings")
	db, tiered, idle := f.StatefulSet("db"), f.Deployment("tiered"), f.Deployment("idle")
	state := map[string]any{
		"peers": []any{peers.UID, peers.Spec}, "settings": []any{settings.UID, settings.Labels, settings.Data},
		"db": []any{db.UID, db.Spec}, "tiered": []any{tiered.UID, tiered.Spec}, "idle": []any{idle.UID, idle.Spec},
	}
	for _, pod := range f.Pods(nil) {
		state["pod "+pod.Name] = []any{pod.UID, pod.Labels, pod.OwnerReferences, pod.DeletionTimestamp}
	}
	return state
}

func TestUpgradedWhileWeAreDown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		helm    harness.Helm
		version int
	}{
		"newer-helm3":  {harness.Helm3, 2},
		"newer-helm4":  {harness.Helm4, 2},
		"what-we-made": {harness.Helm4, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, c.helm, harness.Options{})
			down := controllerDownAt(f, "Confirm that no blocker")
			f.Install(everyKind(0), f.OwnShard(), fixture.AllowAll)
			f.Publish(everyKind(1))
			blockers := down.await().Status.Blockers
			for _, name := range []string{"peers", "settings", "db", "tiered"} {
				f.Expect(blockers).To(ContainElement(HaveField("Name", name)))
			}
			if c.helm == harness.Helm4 {
				f.Expect(blockers).To(ContainElement(HaveField("Remedy", BeEquivalentTo("switch-strategy"))))
			}

			if c.version > 1 {
				f.Publish(everyKind(c.version))
			}
			f.Update(harness.Suspend(false))
			f.WaitReady()
			f.Kubectl("rollout", "status", "statefulset/db", "deployment/tiered", fixture.CLITimeout())
			f.WaitUntil("the old pods to go", func(g Gomega) {
				g.Expect(f.Pods(nil)).To(And(HaveLen(2), HaveEach(HaveField("DeletionTimestamp", BeNil()))))
			})
			upgraded, revisions := standing(f), f.Revisions()

			down.restart()
			aborted := f.Await(v1alpha1.PhaseAborted)
			f.Expect(standing(f)).To(BeComparableTo(upgraded))
			f.WaitReady()
			f.Expect(f.Revisions()).To(Equal(revisions))
			f.ExpectLetGo()
			f.ExpectNoLeftovers()
			f.Expect(aborted.Status.Message).To(And(ContainSubstring("Left "), Not(ContainSubstring("Everything was put back"))))
			for _, blocker := range blockers {
				f.AwaitEvent(v1alpha1.ReasonLeftAlone, blocker.String())
			}
		})
	}
}

// The newer chart takes the claim's change back, so Flux can deploy it while the consumer is stopped.
func TestResizedByHelmWhileWeAreDown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		line string
		want int32
		left bool
	}{
		"larger":       {"  replicas: 2\n", 2, true},
		"what-we-made": {"  replicas: 0\n", 0, true},
		// The 0 is still ours, however new the revision.
		"no-size-in-chart": {"", 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			down := controllerDownAt(f, "Wait until no pod mounts")
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			down.await()
			f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeZero()))
			web := charts.Edited(harness.Writer("web", "data"), "  selector: {matchLabels", c.line+"  selector: {matchLabels")
			f.Install(harness.Templates(web, harness.Claim("data", provisioner.Standard, charts.RWO, "1Gi")), harness.Suspend(false))

			down.restart()
			aborted := f.Await(v1alpha1.PhaseAborted)
			f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(Equal(c.want)))
			f.Expect(strings.Contains(aborted.Status.Message, "Everything was put back")).To(Equal(!c.left), aborted.Status.Message)
			if c.left {
				f.AwaitEvent(v1alpha1.ReasonLeftAlone, "Deployment "+f.Target+"/web")
				// The shared check wants the old size.
				f.Kubectl("scale", "deployment/web", "--replicas=1")
			}
			f.ExpectOldVolumes(before)
			before.Intact()
		})
	}
}

// No Helm revision tells of these changes.
func TestEditedByHandWhileWeAreDown(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	down := controllerDownAt(f, "Wait until no pod mounts")
	f.Install(charts.Data(provisioner.Shared, charts.RWO, charts.Service("peers"), charts.ConfigMap("settings", "a")), f.OwnShard(), fixture.AllowAll)
	ip := f.Service("peers").Spec.ClusterIP
	f.Publish(charts.Data(provisioner.Shared, charts.RWX, charts.Service("peers", charts.Headless), charts.ConfigMap("settings", "b")))
	down.await()
	f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
	f.Kubectl("patch", "service", "peers", "--type=merge", "-p", `{"spec":{"selector":{"app":"theirs"}}}`)
	f.Kubectl("delete", "configmap", "settings")
	f.Apply(charts.ConfigMap("settings", "theirs"))
	f.Kubectl("scale", "deployment/web", "--replicas=2")
	abortPlan(f)
	// Flux would apply the chart again once we let go.
	f.Update(harness.Label(harness.HelmLabel, string(harness.NoHelm)))

	down.restart()
	aborted := f.Await(v1alpha1.PhaseAborted)
	f.Expect(f.Service("peers").Spec).To(And(HaveField("ClusterIP", ip), HaveField("Selector", HaveKeyWithValue("app", "theirs"))))
	f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "theirs"))
	f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeEquivalentTo(2)))
	f.ExpectNoLeftovers()
	f.Expect(aborted.Status.Message).NotTo(ContainSubstring("Everything was put back"))
	f.AwaitEvent(v1alpha1.ReasonLeftAlone, "ConfigMap "+f.Target+"/settings")
}

// The final copy is done and the cut-over is stored as begun, so the new volume lacks what is written now.
func TestUnfencedByHandBeforeTheCutOver(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*fixture.Fixture, *fixture.Baseline){
		"application-runs": func(f *fixture.Fixture, before *fixture.Baseline) {
			f.Kubectl("scale", "deployment/web", "--replicas=1")
			awaitServing(before)
			f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "late"), []byte("written\n"), 0o644)).To(Succeed())
		},
		"writer-has-gone": func(f *fixture.Fixture, _ *fixture.Baseline) {
			f.Apply(charts.Pod("repair", charts.ShellPodSpec("Never", "echo written >/data/late", "data")))
			f.Kubectl("wait", "pod/repair", "--for=jsonpath={.status.phase}=Succeeded", fixture.CLITimeout())
			f.Kubectl("delete", "pod/repair")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			down := controllerDownAt(f, "Cut over")
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			down.await()
			claim := f.Claim("data")
			f.Expect(claim.Status.Phase).To(Equal(corev1.ClaimLost))
			f.Kubectl("patch", "pv", claim.Spec.VolumeName, "--type=merge", "-p", fmt.Sprintf(`{"spec":{"claimRef":{"name":"data","uid":%q}}}`, claim.UID))
			// The volume controller would otherwise look at the claim only at its next resync.
			f.Kubectl("annotate", "pvc", "data", "example.com/touched=yes")
			f.ClaimDir("data")
			write(f, before)

			down.restart()
			f.WaitUntil("the plan to end", func(g Gomega) {
				g.Expect(f.Remediations()).To(ContainElement(HaveField("Status.FinishedAt", Not(BeNil()))))
			})
			f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("data"), "late"))).To(BeEquivalentTo("written\n"))
			before.Intact()
		})
	}
}
