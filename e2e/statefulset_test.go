//go:build e2e

package e2e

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
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
)

const (
	smallData = "data " + provisioner.Standard + " " + rwo + " 1Gi"
	largeData = "data " + provisioner.Standard + " " + rwo + " 2Gi"
)

var migrateClaims = harness.Annotation(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsMigrate)

func (f *fixture) statefulSet(name string) *appsv1.StatefulSet {
	f.t.Helper()
	return harness.Object[appsv1.StatefulSet](f.Release, name)
}

func TestStatefulSetClaimTemplate(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const retention = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}\n  serviceName:"
		chart := func(template string) harness.Chart {
			return harness.Templates(edited(statefulSetYAML("db", 2, template), "serviceName:", retention))
		}
		f.Install(chart(smallData), allow("orphan-statefulset"))
		before, pods := f.baseline().hammer("db", "data-db-0"), f.podUIDs("db")

		f.Publish(chart(largeData))
		done := f.repaired()
		before.intact()
		f.Expect(before.reports[0].Failed).To(BeZero())
		f.Expect(f.podUIDs("db")).To(Equal(pods))
		f.Expect(f.statefulSet("db").Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()).To(Equal("2Gi"))
		f.Expect(f.claim("data-db-1").Spec.Resources.Requests.Storage().String()).To(Equal("1Gi"))
		f.Expect(done.Status.Blockers).To(ConsistOf(And(HaveField("Fields", ConsistOf("spec.volumeClaimTemplates")),
			HaveField("Impact", containing("data-db-0 (1Gi", "data-db-1 (1Gi", "stay as they are")))))
	})
}

// One release changes a different field in each of its StatefulSets.
func TestStatefulSetOtherFields(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const logs = "logs " + provisioner.Standard + " " + rwo + " 1Gi"
		const onDelete = "updateStrategy: {type: OnDelete}\n  replicas:"
		f.Install(harness.Templates(
			statefulSetYAML("selector", 1), statefulSetYAML("policy", 1), statefulSetYAML("service", 1),
			statefulSetYAML("added", 2), statefulSetYAML("removed", 1, logs), edited(statefulSetYAML("manual", 1), "replicas:", onDelete),
		), allow("orphan-statefulset"))
		uids := func() map[string]types.UID {
			all := map[string]types.UID{}
			for _, app := range []string{"selector", "policy", "manual"} {
				maps.Copy(all, f.podUIDs(app))
			}
			return all
		}
		before, kept := f.baseline(), uids()

		f.Publish(harness.Templates(
			withLabel(statefulSetYAML("selector", 1), "selector", "tier: db"),
			edited(statefulSetYAML("policy", 1), "  podManagementPolicy: Parallel\n", ""),
			edited(statefulSetYAML("service", 1), "serviceName: service", "serviceName: peers"),
			edited(statefulSetYAML("added", 2, logs), "args: [/logs]", "args: []"),
			edited(statefulSetYAML("removed", 1), "args: []", "args: [/logs]", "volumeMounts: []",
				"volumeMounts: [{name: logs, mountPath: /logs}]\n      volumes: [{name: logs, emptyDir: {}}]"),
			edited(statefulSetYAML("manual", 1), "replicas:", onDelete, "serviceName: manual", "serviceName: peers"),
		))
		done := f.repaired()
		before.intact()
		f.Expect(done.Status.Blockers).To(HaveLen(6))
		f.Expect(uids()).To(Equal(kept))
		pod := func(name string) *corev1.Pod { return harness.Object[corev1.Pod](f.Release, name) }
		f.Expect(pod("selector-0").Labels).To(HaveKeyWithValue("tier", "db"))
		f.Expect(f.statefulSet("policy").Spec.PodManagementPolicy).To(Equal(appsv1.OrderedReadyPodManagement))
		f.Expect(pod("service-0").Spec.Subdomain).To(Equal("peers"))
		f.Expect(pod("added-1").Spec.Volumes).To(ContainElement(HaveField("PersistentVolumeClaim.ClaimName", "logs-added-1")))
		f.eventually("the pod to let go of its claim", func(g Gomega) {
			g.Expect(f.Pods(map[string]string{"app": "removed"})).To(ConsistOf(HaveField("Spec.Volumes", ConsistOf(HaveField("EmptyDir", Not(BeNil()))))))
		})
		f.awaitEvent(v1alpha1.ReasonPodsAdopted, "OnDelete", "manual-0")
		replaced := slices.DeleteFunc(f.story(), func(line string) bool { return !strings.HasPrefix(line, "PodReplaced: Deleting pod added-") })
		f.Expect(replaced).To(HaveExactElements(ContainSubstring("added-0"), ContainSubstring("added-1")))
	})
}

// fewestReady follows a StatefulSet's pods, and returns what gives the fewest that were ready at once.
func (f *fixture) fewestReady(app string) func() int {
	f.t.Helper()
	stream, err := f.Client.Watch(f.t.Context(), &corev1.PodList{}, client.InNamespace(f.Target), client.MatchingLabels{"app": app})
	f.Expect(err).NotTo(HaveOccurred())
	ready := sets.KeySet(f.podUIDs(app))
	result := make(chan int, 1)
	go func() {
		fewest := ready.Len()
		for event := range stream.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				if ready.Delete(pod.Name); event.Type != watch.Deleted && replace.PodReady(pod) {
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

func TestStatefulSetClaimsMigrate(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const retention = "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}\n  serviceName:"
		chart := func(data, size string) harness.Chart {
			logs := "logs " + provisioner.Expandable + " " + rwo + " " + size
			return harness.Templates(edited(statefulSetYAML("db", 2, data, logs), "serviceName:", retention))
		}
		f.Install(chart(smallData, "1Gi"), migrateClaims, allow("orphan-statefulset"))
		before, fewest := f.baseline().hammer("db", "data-db-0", "logs-db-0"), f.fewestReady("db")

		f.Publish(chart("data "+provisioner.Late+" "+rwo+" 2Gi", "2Gi"))
		f.awaitEvent(v1alpha1.ReasonPlanWaiting, "migrate-pvc=data-db-0")
		f.Update(allow("orphan-statefulset, migrate-pvc"))
		done := f.repaired()
		before.intact()
		f.Expect(fewest()).To(Equal(1), "one replica at a time")
		f.Expect(done.Status.Backups).To(HaveExactElements(HaveField("Claim", "data-db-0"), HaveField("Claim", "data-db-1")))
		for _, ordinal := range []string{"0", "1"} {
			data, logs := f.claim("data-db-"+ordinal), f.claim("logs-db-"+ordinal)
			f.Expect(data.Spec.StorageClassName).To(HaveValue(Equal(provisioner.Late)))
			f.Expect(data.Status.Capacity.Storage().String()).To(Equal("2Gi"))
			f.Expect(logs.Spec.VolumeName).To(Equal(before.volumes[logs.Name].Name), "expanded in place")
			f.Expect(logs.Spec.Resources.Requests.Storage().String()).To(Equal("2Gi"))
		}
	})
}
