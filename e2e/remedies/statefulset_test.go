//go:build e2e

package remedies

import (
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func TestStatefulSetClaimTemplate(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const retention = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}\n  serviceName:"
		chart := func(template string) harness.Chart {
			return harness.Templates(charts.Edited(charts.StatefulSet("db", 2, template), "serviceName:", retention))
		}
		f.Install(chart(charts.SmallData), fixture.Allow("orphan-statefulset"))
		before, pods := f.Baseline().Hammer("db", "data-db-0"), f.PodUIDs("db")

		f.Publish(chart(charts.LargeData))
		done := f.Repaired()
		before.Intact()
		f.Expect(before.Reports[0].Failed).To(BeZero())
		f.Expect(f.PodUIDs("db")).To(Equal(pods))
		f.Expect(f.StatefulSet("db").Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()).To(Equal("2Gi"))
		f.Expect(f.Claim("data-db-1").Spec.Resources.Requests.Storage().String()).To(Equal("1Gi"))
		f.Expect(done.Status.Blockers).To(ConsistOf(And(HaveField("Fields", ConsistOf("spec.volumeClaimTemplates")),
			HaveField("Impact", fixture.Containing("data-db-0 (1Gi", "data-db-1 (1Gi", "stay as they are")))))
	})
}

// One release changes a different field in each of its StatefulSets.
func TestStatefulSetOtherFields(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const logs = "logs " + provisioner.Standard + " " + charts.RWO + " 1Gi"
		const onDelete = "updateStrategy: {type: OnDelete}\n  replicas:"
		f.Install(harness.Templates(
			charts.StatefulSet("selector", 1), charts.StatefulSet("policy", 1), charts.StatefulSet("service", 1),
			charts.StatefulSet("added", 2), charts.StatefulSet("removed", 1, logs), charts.Edited(charts.StatefulSet("manual", 1), "replicas:", onDelete),
		), fixture.Allow("orphan-statefulset"))
		uids := func() map[string]types.UID {
			all := map[string]types.UID{}
			for _, app := range []string{"selector", "policy", "manual"} {
				maps.Copy(all, f.PodUIDs(app))
			}
			return all
		}
		before, kept := f.Baseline(), uids()

		f.Publish(harness.Templates(
			charts.WithLabel(charts.StatefulSet("selector", 1), "selector", "tier: db"),
			charts.Edited(charts.StatefulSet("policy", 1), "  podManagementPolicy: Parallel\n", ""),
			charts.Edited(charts.StatefulSet("service", 1), "serviceName: service", "serviceName: peers"),
			charts.Edited(charts.StatefulSet("added", 2, logs), "args: [/logs]", "args: []"),
			charts.Edited(charts.StatefulSet("removed", 1), "args: []", "args: [/logs]", "volumeMounts: []",
				"volumeMounts: [{name: logs, mountPath: /logs}]\n      volumes: [{name: logs, emptyDir: {}}]"),
			charts.Edited(charts.StatefulSet("manual", 1), "replicas:", onDelete, "serviceName: manual", "serviceName: peers"),
		))
		waiting := f.Await(v1alpha1.PhaseAwaitingApproval)
		f.Expect(waiting.Status.Warnings).To(ConsistOf(fixture.Containing("would start empty", "logs-removed-0")))
		f.Approve(waiting)
		done := f.Repaired()
		before.Intact()
		f.Expect(done.Status.Blockers).To(HaveLen(6))
		f.Expect(uids()).To(Equal(kept))
		pod := func(name string) *corev1.Pod { return harness.Object[corev1.Pod](f.Release, name) }
		f.Expect(pod("selector-0").Labels).To(HaveKeyWithValue("tier", "db"))
		f.Expect(f.StatefulSet("policy").Spec.PodManagementPolicy).To(Equal(appsv1.OrderedReadyPodManagement))
		f.Expect(pod("service-0").Spec.Subdomain).To(Equal("peers"))
		f.Expect(pod("added-1").Spec.Volumes).To(ContainElement(HaveField("PersistentVolumeClaim.ClaimName", "logs-added-1")))
		f.WaitUntil("the pod to let go of its claim", func(g Gomega) {
			g.Expect(f.Pods(map[string]string{"app": "removed"})).To(ConsistOf(HaveField("Spec.Volumes", ConsistOf(HaveField("EmptyDir", Not(BeNil()))))))
		})
		f.AwaitEvent(v1alpha1.ReasonPodsAdopted, "OnDelete", "manual-0")
		replaced := slices.DeleteFunc(f.Story(), func(line string) bool { return !strings.HasPrefix(line, "PodReplaced: Deleting pod added-") })
		f.Expect(replaced).To(HaveExactElements(ContainSubstring("added-0"), ContainSubstring("added-1")))
	})
}

// fewestReady follows a StatefulSet's pods, and returns what gives the fewest that were ready at once.
func fewestReady(f *fixture.Fixture, app string) func() int {
	f.T.Helper()
	stream, err := f.Client.Watch(f.T.Context(), &corev1.PodList{}, client.InNamespace(f.Target), client.MatchingLabels{"app": app})
	f.Expect(err).NotTo(HaveOccurred())
	ready := sets.KeySet(f.PodUIDs(app))
	result := make(chan int, 1)
	go func() {
		fewest := ready.Len()
		for event := range stream.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				if ready.Delete(pod.Name); event.Type != watch.Deleted && fixture.PodReady(pod) {
					ready.Insert(pod.Name)
				}
				fewest = min(fewest, ready.Len())
			}
		}
		result <- fewest
	}()
	return func() int {
		stream.Stop()
		return <-result
	}
}

// Standing consent from before expand-pvc repairs the set. The claims then follow, and Flux makes no upgrade for them.
func TestLaggingClaims(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(size string) harness.Chart {
		return harness.Templates(charts.StatefulSet("db", 1, charts.GrowingData(size), "logs "+provisioner.Standard+" "+charts.RWO+" "+size))
	}
	f.Install(chart("1Gi"), fixture.Allow("orphan-statefulset"))
	before := f.Baseline().Hammer("db", "data-db-0", "logs-db-0")
	f.Publish(chart("2Gi"))
	repair := f.Repaired()
	waiting := f.Await(v1alpha1.PhaseAwaitingApproval, repair)
	revisions, generation := f.Revisions(), f.Get().Generation

	f.Approve(waiting)
	grown := f.Repaired(repair)
	f.Expect(f.Claim("data-db-0").Status.Capacity.Storage().String()).To(Equal("2Gi"))
	f.Expect(f.Get().Generation).To(Equal(generation), "the release was never suspended")

	f.Update(fixture.MigrateClaims, fixture.Allow("migrate-pvc"))
	f.Expect(f.Repaired(repair, grown).Status.Backups).To(ConsistOf(HaveField("Claim", "logs-db-0")))
	f.Expect(f.Claim("logs-db-0").Status.Capacity.Storage().String()).To(Equal("2Gi"))
	f.Expect(f.Revisions()).To(Equal(revisions))
	before.Intact()
}

func TestStatefulSetClaimsMigrate(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const retention = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}\n  serviceName:"
		chart := func(data, size string) harness.Chart {
			logs := "logs " + provisioner.Expandable + " " + charts.RWO + " " + size
			return harness.Templates(charts.Edited(charts.StatefulSet("db", 2, data, logs), "serviceName:", retention))
		}
		f.Install(chart(charts.SmallData, "1Gi"), fixture.MigrateClaims, fixture.Allow("orphan-statefulset"))
		before, fewest := f.Baseline().Hammer("db", "data-db-0", "logs-db-0"), fewestReady(f, "db")

		f.Publish(chart("data "+provisioner.Late+" "+charts.RWO+" 2Gi", "2Gi"))
		f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "migrate-pvc=data-db-0")
		f.Update(fixture.Allow("orphan-statefulset, migrate-pvc"))
		done := f.Repaired()
		before.Intact()
		f.Expect(fewest()).To(Equal(1), "one replica at a time")
		f.Expect(done.Status.Backups).To(HaveExactElements(HaveField("Claim", "data-db-0"), HaveField("Claim", "data-db-1")))
		for _, ordinal := range []string{"0", "1"} {
			data, logs := f.Claim("data-db-"+ordinal), f.Claim("logs-db-"+ordinal)
			f.Expect(data.Spec.StorageClassName).To(HaveValue(Equal(provisioner.Late)))
			f.Expect(data.Status.Capacity.Storage().String()).To(Equal("2Gi"))
			f.Expect(logs.Spec.VolumeName).To(Equal(before.Volumes[logs.Name].Name), "expanded in place")
			f.Expect(logs.Spec.Resources.Requests.Storage().String()).To(Equal("2Gi"))
		}
	})
}
