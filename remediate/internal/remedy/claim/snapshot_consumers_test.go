package claim_test

import (
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// withSnapshots returns a run, and a cold driver of its own that has snapshots.
func withSnapshots(t *testing.T) (m migration, driver string) {
	m, driver = migration{Run: remedytest.New(t)}, "d"+remediate.NewID(t.Name())+".example.com"
	m.Drivers.Cold = []string{driver}
	m.NS.NewSnapshotClass(driver)
	return m, driver
}

func tookSnapshotOf(claim string) OmegaMatcher {
	return ContainElement(And(HaveField("Reason", v1alpha1.ReasonSnapshotTaken), HaveField("Message", ContainSubstring(" of "+claim+", "))))
}

const nightly = "\n---\n{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: '0 0 1 1 *', jobTemplate: {spec: {template: {spec: " +
	"{restartPolicy: Never, containers: [{name: main, image: main}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}}}}\n"

func TestEveryConsumerComesBackFromBothStops(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		workloads string
		// warm adds a claim that needs no snapshot, and that shares the last stop.
		warm bool
	}{
		"a DaemonSet":                     {workloads: remedytest.Workload("DaemonSet", "agent", "old", "", "data")},
		"a StatefulSet that is withdrawn": {workloads: fragile},
		"a Deployment and a CronJob":      {workloads: remedytest.Web("data") + nightly},
		"beside a warm copy":              {workloads: remedytest.Web("data", "logs"), warm: true},
	} {
		t.Run(name, func(t *testing.T) {
			m, driver := withSnapshots(t)
			class := "storageClassName: " + m.NS.NewClass(driver)
			chart := func(mode corev1.PersistentVolumeAccessMode) string {
				if c.warm {
					return remedytest.Claim("data", mode, class) + remedytest.Claim("logs", mode, "") + c.workloads
				}
				return remedytest.Claim("data", mode, class) + c.workloads
			}
			m.Install(chart(corev1.ReadWriteOnce))
			m.Plan(chart(corev1.ReadWriteMany))
			m.Finish()
			m.NS.Settle()
			m.Expect(m.Events).To(And(tookSnapshotOf("data"), Not(tookSnapshotOf("logs"))))
			m.Expect(m.claim().Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
			m.Expect(m.NS.Pods()).To(ConsistOf(Satisfy(func(pod corev1.Pod) bool { return kube.PodReady(&pod) })))
			m.Expect(m.snapshots()).To(BeEmpty())
		})
	}
}

func TestCronJobIsSuspendedOnlyForTheTwoStops(t *testing.T) {
	m, driver := withSnapshots(t)
	class := "storageClassName: " + m.NS.NewClass(driver)
	m.Install(remedytest.Claim("data", corev1.ReadWriteOnce, class) + remedytest.Web("data") + nightly)
	m.Plan(remedytest.Claim("data", corev1.ReadWriteMany, class) + remedytest.Web("data") + nightly)
	var suspended []bool
	for _, at := range []string{"take-snapshot", "copy-clone", "copy-final", "check-result"} {
		m.DoUpTo(at)
		suspended = append(suspended, *apitest.Get[batchv1.CronJob](m.NS, "nightly").Spec.Suspend)
	}
	m.Expect(suspended).To(Equal([]bool{true, false, true, false}))
}

func TestCronJobThatTouchesEveryFileRulesOutTwoShortStops(t *testing.T) {
	m, driver := withSnapshots(t)
	m.NS.Create("{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: " + driver + "}, spec: {fsGroupPolicy: File, attachRequired: false}}")
	class := "storageClassName: " + m.NS.NewClass(driver)
	workloads := remedytest.Web("data") + strings.Replace(nightly, "restartPolicy:", "securityContext: {fsGroup: 5}, restartPolicy:", 1)
	m.Install(remedytest.Claim("data", corev1.ReadWriteOnce, class) + workloads)
	m.Plan(remedytest.Claim("data", corev1.ReadWriteMany, class) + workloads)
	m.ExpectCure(v1alpha1.MigratePVC, "all data is read", "fsGroup")
}

func TestImpactNamesEveryWorkloadThatStopsForASnapshot(t *testing.T) {
	m, driver := withSnapshots(t)
	class := "storageClassName: " + m.NS.NewClass(driver)
	chart := func(mode corev1.PersistentVolumeAccessMode) string {
		return remedytest.Claim("data", mode, class) + remedytest.Claim("logs", mode, "") +
			remedytest.Web("data", "logs") + remedytest.Workload("Deployment", "shipper", "old", "", "logs")
	}
	m.Install(chart(corev1.ReadWriteOnce))
	m.Expect(m.Plan(chart(corev1.ReadWriteMany))).To(And(
		HaveField("Blockers", ContainElement(HaveField("Impact", HavePrefix("Stops Deployment shipper, Deployment web twice")))),
		HaveField("Steps", ContainElement(HaveField("Name", MatchRegexp("shipper for a snapshot"))))))
}

// promisesOneStop matches a plan whose text and steps agree that claim data gets no stop for its snapshot.
func promisesOneStop(why string) OmegaMatcher {
	return And(
		HaveField("Blockers", ContainElement(And(HaveField("Name", "data"),
			HaveField("Impact", And(ContainSubstring("all data is read"), ContainSubstring(why), Not(ContainSubstring("twice"))))))),
		HaveField("Steps", And(ContainElement(HaveField("Name", "Take a snapshot of data")), Not(ContainElement(HaveField("Name", ContainSubstring("for a snapshot")))))))
}

func TestLaterClaimThatTiesASnapshotToAMoveTakesItsFirstStop(t *testing.T) {
	t.Parallel()
	// The limit leaves time for a short stop, but not for reading the whole volume.
	for value, overruns := range map[string]bool{"": false, "20s": true} {
		t.Run("limit "+value, func(t *testing.T) {
			m, driver := withSnapshots(t)
			class := "storageClassName: " + m.NS.NewClass(driver)
			chart := func(mode corev1.PersistentVolumeAccessMode, moved, tier string) string {
				return remedytest.Claim("data", mode, class) + remedytest.Claim("tie", mode, "") + remedytest.Claim(moved, corev1.ReadWriteOnce, "") +
					remedytest.Web("data", "tie") + remedytest.Workload("Deployment", "other", tier, "", moved, "tie")
			}
			m.Install(chart(corev1.ReadWriteOnce, "before", "old"), remedytest.Moving("before=after"), limit(value))
			m.Release.FailUpgrade(chart(corev1.ReadWriteMany, "after", "new"))
			m.NS.Settle()
			m.Expect(m.Look()).To(And(promisesOneStop("is moved"), HaveField("MayOverrun", overruns)))
		})
	}
}

func TestOperatorsWorkloadOnAnotherClaimTakesASnapshotsFirstStop(t *testing.T) {
	t.Parallel()
	// The claims are planned in the order of their names.
	for _, tie := range []string{"cache", "logs"} {
		t.Run(tie, func(t *testing.T) {
			m, driver := withSnapshots(t)
			class := "storageClassName: " + m.NS.NewClass(driver)
			chart := func(mode corev1.PersistentVolumeAccessMode) string {
				claims := []string{remedytest.Claim("data", mode, class), remedytest.Claim(tie, mode, "")}
				slices.Sort(claims)
				return strings.Join(claims, "") + remedytest.Web("data", tie) + remedytest.Sealed("ConfigMap", "operator")
			}
			m.Install(chart(corev1.ReadWriteOnce))
			m.NS.Create(remedytest.Workload("Deployment", "operated", "old", "", tie))
			owner := metav1.NewControllerRef(apitest.Get[corev1.ConfigMap](m.NS, "settings"), corev1.SchemeGroupVersion.WithKind("ConfigMap"))
			apitest.Change(m.NS, "operated", func(d *appsv1.Deployment) { d.OwnerReferences = []metav1.OwnerReference{*owner} })
			m.NS.Settle()
			m.Expect(m.Plan(chart(corev1.ReadWriteMany))).To(promisesOneStop("an operator's workload"))
		})
	}
}

// The repaired StatefulSet makes pods for the new name, which could not start after a stop for the snapshot.
func TestSnapshotBesideAMoveGetsNoStopOfItsOwn(t *testing.T) {
	m, driver := withSnapshots(t)
	set := func(moved string) string {
		logs := strings.TrimPrefix(remedytest.Templates(m.NS.NewClass(driver), "1Gi", "logs"), "volumeClaimTemplates: [")
		templates := strings.TrimSuffix(remedytest.Templates(apitest.Standard, "1Gi", moved), "]") + ", " + logs
		return strings.Replace(remedytest.Workload("StatefulSet", "db", "old", templates),
			"image: main", "image: main, volumeMounts: [{name: "+moved+", mountPath: /data}, {name: logs, mountPath: /logs}]", 1)
	}
	m.Install(set("data"), remedytest.MigrateClaims, remedytest.Moving("data-db-0=store-db-0"))
	pods := m.PodUIDs()
	m.Expect(m.Plan(set("store")).Blockers).To(ContainElement(HaveField("Impact", ContainSubstring("allows no stop for the snapshot"))))
	m.DoUpTo("remove-snapshot")
	m.Expect(m.PodUIDs()).To(ContainElements(pods))
	m.Finish()
	m.Expect(m.Status.Backups).To(ConsistOf(HaveField("Claim", "logs-db-0")))
}

func TestOperatorsWorkloadIsStoppedOnlyOnceForASnapshotCopy(t *testing.T) {
	m, driver := withSnapshots(t)
	class, operator := "storageClassName: "+m.NS.NewClass(driver), remedytest.Sealed("ConfigMap", "operator")
	m.Install(remedytest.Claim("data", corev1.ReadWriteOnce, class) + operator)
	m.original = m.claim()
	m.NS.Create(remedytest.Web("data"))
	owner := metav1.NewControllerRef(apitest.Get[corev1.ConfigMap](m.NS, "settings"), corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.OwnerReferences = []metav1.OwnerReference{*owner} })
	m.NS.Settle()
	m.Plan(remedytest.Claim("data", corev1.ReadWriteMany, class) + operator)
	m.Until(m.awaitsUser)
	m.Expect(m.Events).To(tookSnapshotOf("data"))
	apitest.Change(m.NS, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
	m.Finish()
	m.expectMoved(0)
	m.Expect(m.requests()).To(HaveExactElements("Stop", "Start"))
}

// onColdSet plans a new class for the claims of a StatefulSet of two, on a driver with snapshots.
func onColdSet(t *testing.T, before func(migration)) migration {
	m, driver := withSnapshots(t)
	set := func() string {
		return remedytest.Workload("StatefulSet", "web", "old", "replicas: 2, "+remedytest.Templates(m.NS.NewClass(driver), "1Gi", "data"))
	}
	m.Install(set(), remedytest.MigrateClaims)
	before(m)
	m.Plan(set())
	return m
}

func TestStatefulSetsClaimsAreCopiedFromSnapshots(t *testing.T) {
	m := onColdSet(t, func(migration) {})
	m.Finish()
	m.Expect(m.Events).To(And(tookSnapshotOf("data-web-0"), tookSnapshotOf("data-web-1")))
	m.Expect(m.Status.Backups).To(HaveLen(2))
	m.Expect(m.snapshots()).To(BeEmpty())
}

func TestClaimThatNoPodWantsGetsNoSnapshot(t *testing.T) {
	m := onColdSet(t, func(m migration) {
		apitest.Change(m.NS, "web", func(set *appsv1.StatefulSet) { set.Spec.Replicas = new(int32(1)) })
		m.NS.Settle()
	})
	m.Expect(m.Status.Steps).To(And(
		ContainElement(HaveField("Name", "Take a snapshot of data-web-0")), ContainElement(HaveField("Name", "Copy and verify data-web-1")),
		Not(ContainElement(HaveField("Name", "Take a snapshot of data-web-1")))))
}
