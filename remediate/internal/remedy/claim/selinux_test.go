package claim_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	appLevel   = "s0:c7,c8"
	unlabelled = "unlabeled_t:s0"
)

func labelled(level string) string { return "container_file_t:" + level }

// enforcing stands in for SELinux on the node. It gives each mover a level, relabels what that mounts writable, and ends it
// with the report that a real one would leave.
type enforcing struct {
	migration
	// source is the type and the level of the source's files.
	source string
	// ran has the pass, the pinned level and the outcome of each mover.
	ran []string
}

func enforce(m migration, source string) *enforcing {
	m.NS.Pause(apitest.Exit, apitest.Movers)
	return &enforcing{migration: m, source: source}
}

// playUntil plays the plan to its end, or until a step has begun.
func (e *enforcing) playUntil(name string) {
	e.Until(func(*step.Pause) bool {
		if name != "" && e.Record(name).State != v1alpha1.StepPending {
			return true
		}
		for _, pod := range e.NS.Pods(apitest.Movers) {
			if pod.Status.Phase == corev1.PodRunning && kube.PodReady(&pod) && pod.DeletionTimestamp == nil {
				e.run(pod)
			}
		}
		return false
	})
}

func (e *enforcing) run(pod corev1.Pod) {
	pinned := ptr.Deref(pod.Spec.SecurityContext.SELinuxOptions, corev1.SELinuxOptions{}).Level
	level, outcome := pinned, pod.Spec.Containers[0].Args[0]+" "+pinned
	if pinned == "" {
		level = fmt.Sprintf("s0:c100,c%d", 101+len(e.ran))
	}
	report := mover.Report{SELinux: mover.SELinux{Own: mover.Label("system_u:system_r:container_t:" + level)}}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.Name != "source", strings.Contains(volume.PersistentVolumeClaim.ClaimName, "-clone-"):
		case !volume.PersistentVolumeClaim.ReadOnly:
			e.Expect(e.NS.Pods(apitest.Labelled("app", "web"))).NotTo(ContainElement(Satisfy(consumer.MayWrite)), "relabelled under the application")
			e.source, outcome = labelled(level), outcome+" relabels"
		case e.source != labelled(level) && e.source != labelled("s0"):
			report.Error, outcome = "permission denied", outcome+" denied"
			report.SELinux.Denied, report.SELinux.Source = true, mover.Label("system_u:object_r:"+e.source)
		}
	}
	e.ran = append(e.ran, strings.Join(strings.Fields(outcome), " "))
	e.setStatus(pod, func(status *corev1.PodStatus) {
		exit := corev1.ContainerStateTerminated{Message: kube.JSON(report)}
		status.Phase = corev1.PodSucceeded
		if report.Error != "" {
			status.Phase, exit.ExitCode = corev1.PodFailed, 1
		}
		status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &exit}
	})
}

const (
	refuseLevels = "has(object.spec.securityContext.seLinuxOptions)"
	wholly       = "volumeMounts: [{name: data, mountPath: /data}]"
	bySubPath    = "volumeMounts: [{name: data, mountPath: /data, subPath: db}]"
)

func webWith(container string) string {
	return strings.Replace(remedytest.Web("data"), "image: main", "image: main, "+container, 1)
}

func TestEnforcingNode(t *testing.T) {
	t.Parallel()
	readOnly := strings.Replace(webWith(wholly), "claimName: data", "claimName: data, readOnly: true", 1)
	for name, c := range map[string]struct {
		web, source, refuse string
		cold, fallback      bool
		// restartedAt is the step at which the application's pod is replaced by one with another level.
		restartedAt string
		ran         []string
		fails       []string
	}{
		"the volume's level is taken, also after a restart": {
			web: webWith(wholly), source: labelled(appLevel), restartedAt: "stop",
			ran: []string{"warm denied", "warm " + appLevel, "standby " + appLevel, "final " + appLevel + " denied", "final s0:c9,c10"},
		},
		"a mover stands by at the new level": {
			web: webWith(wholly), source: labelled(appLevel), restartedAt: "remove-warm",
			ran: []string{"warm denied", "warm " + appLevel, "standby " + appLevel + " denied", "standby s0:c9,c10", "final s0:c9,c10"},
		},
		"the new volume keeps its first level": {
			web: webWith(wholly), source: labelled("s0"),
			ran: []string{"warm", "standby s0:c100,c101", "warm s0:c100,c101", "final s0:c100,c101"},
		},
		"a cold copy relabels in the stop": {
			web: webWith(wholly), source: labelled(appLevel), cold: true, refuse: refuseLevels, ran: []string{"prepare", "final relabels"},
		},
		"no wider level is taken": {
			web: webWith(wholly), source: labelled("s0:c0.c1023"), ran: []string{"warm denied"}, fails: []string{"SELinux keeps the mover from reading data"},
		},
		"admission refuses levels": {
			web: webWith(wholly), source: labelled(appLevel), refuse: refuseLevels, ran: []string{"warm denied"}, fails: []string{labelled(appLevel)},
		},
		"a subPath": {
			web: webWith(bySubPath), source: unlabelled, ran: []string{"warm denied"}, fails: []string{unlabelled, v1alpha1.ColdCopyAnnotation},
		},
		"a subPath with the fallback": {
			web: webWith(bySubPath), source: unlabelled, fallback: true, ran: []string{"warm denied", "prepare", "final relabels"},
		},
		"a reader can read the new volume": {web: readOnly, source: labelled("s0"), cold: true, ran: []string{"prepare s0", "final s0"}},
		"a reader could not": {
			web: readOnly, source: labelled("s0"), cold: true, refuse: refuseLevels, ran: []string{"prepare"}, fails: []string{"Set seLinuxOptions.level"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, mode := migration{Run: remedytest.New(t)}, corev1.ReadWriteOnce
			if c.cold {
				mode = corev1.ReadWriteOncePod
			}
			class := "storageClassName: " + m.NS.NewClass("driver.longhorn.io")
			m.Install(remedytest.Claim("data", mode, class) + c.web)
			if c.fallback {
				m.Release.Update(apitest.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback))
			}
			if c.refuse != "" {
				m.NS.RefuseToCreate("pods", c.refuse)
			}
			m.Plan(remedytest.Claim("data", corev1.ReadWriteMany, class) + c.web)
			e := enforce(m, c.source)
			if c.restartedAt != "" {
				e.playUntil(c.restartedAt)
				e.source = labelled("s0:c9,c10")
			}
			e.playUntil("")
			m.Expect(e.ran).To(Equal(c.ran))
			if c.fails != nil {
				e.expectNoStop(c.fails...)
			} else {
				m.Expect(m.Status.Run.Stop).To(BeNil())
			}
			if c.fallback {
				m.Expect(m.Events).To(ContainElement(HaveField("Message", ContainSubstring("SELinux keeps"))))
				m.Expect(m.Events).NotTo(ContainElement(HaveField("Message", ContainSubstring("The driver refuses"))))
			}
		})
	}
}

func TestApplicationStartsOnlyOnceARelabellingMoverHasGone(t *testing.T) {
	m := migration{Run: remedytest.Planned(t, remedytest.Claim("data", corev1.ReadWriteOncePod, "")+webWith(wholly), shared+webWith(wholly))}
	enforce(m, labelled(appLevel)).playUntil("stop")
	m.DoUpTo("copy-final")
	m.runningMover()
	goOn := m.NS.Pause(apitest.Shutdown, apitest.Movers)
	for range 2 {
		m.Expect(m.TryUndo("start-final")).To(HaveField("Done", false))
	}
	goOn()
	m.Undo("start-final")
}

func TestSnapshotOfARelabelledVolumeGetsNoStopOfItsOwn(t *testing.T) {
	m := snapshotted(t)
	pods, e := m.PodUIDs(), enforce(m, labelled(appLevel))
	e.playUntil("remove-snapshot")
	m.Expect(m.PodUIDs()).To(ContainElements(pods))
	e.playUntil("")
	m.Expect(m.Status.Run.Stop).To(BeNil())
	m.Expect(e.ran).To(Equal([]string{"prepare", "warm", "prepare s0:c100,c102", "final s0:c100,c102 relabels"}))
	m.Expect(m.Events).To(ContainElement(HaveField("Message", ContainSubstring("the last pass has to read all the data"))))
}

func TestBackupIsRelabelledOnlyIfNoPodHasIt(t *testing.T) {
	m := ofDeployment(t)
	m.plan()
	m.NS.Create(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: reader}, spec: {containers: [{name: main, image: main}], "+
		"volumes: [{name: data, persistentVolumeClaim: {claimName: %s, readOnly: true}}]}}", m.backup.Name))
	m.NS.Settle()
	e := enforce(m.migration, unlabelled)
	e.playUntil("")
	e.expectNoStop("pod reader mounts backup claim")
	m.Expect(e.ran).To(Equal([]string{"prepare", "final denied"}))
}
