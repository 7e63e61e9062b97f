package schedules

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

var migration = scenarios[0]

func parsed(t *testing.T, manifest string) map[ref]*object {
	objects, err := objectsIn(manifest)
	must(t, err)
	return objects
}

// viewOf has the Deployment web, and the claim "data" on the first of the volumes "old" and "new".
func viewOf(t *testing.T, web string) *view {
	v := &view{
		objects: parsed(t, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, "+web+"}"), revisions: []revision{{number: 1, deployed: true}},
		claims: map[string]*corev1.PersistentVolumeClaim{}, volumes: map[string]*corev1.PersistentVolume{},
	}
	for _, name := range []string{"old", "new"} {
		v.volumes[name] = &corev1.PersistentVolume{}
		v.volumes[name].Name, v.volumes[name].Spec.ClaimRef = name, &corev1.ObjectReference{}
		v.volumes[name].Spec.Local = &corev1.LocalVolumeSource{Path: t.TempDir()}
	}
	bind(v, "data", "old")
	return v
}

func bind(v *view, claim, volume string) {
	v.claims[claim] = &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{VolumeName: volume}}
	v.volumes[volume].Spec.ClaimRef.Name = claim
}

const running, stopped = "spec: {replicas: 1}, status: {readyReplicas: 1}", "spec: {replicas: 0}"

func TestNoWriteLost(t *testing.T) {
	g, v := NewWithT(t), viewOf(t, running)
	for volume, records := range map[string]string{"old": "a\nb\n", "new": "a\n"} {
		must(t, os.WriteFile(filepath.Join(v.volumes[volume].Spec.Local.Path, "records.log"), []byte(records), 0o600))
	}
	acknowledged := harness.Report{Acknowledged: []string{"a", "b"}}
	g.Expect(noWriteLost(t, v, "data", acknowledged, false)).To(Succeed())
	bind(v, "data", "new")
	g.Expect(noWriteLost(t, v, "data", acknowledged, false)).To(MatchError(ContainSubstring("1 of 2")))
	g.Expect(noWriteLost(t, v, "data", acknowledged, true)).To(Succeed())
	delete(v.volumes, "old")
	g.Expect(noWriteLost(t, v, "data", acknowledged, true)).NotTo(Succeed())
}

func TestNeverTwoWriters(t *testing.T) {
	g, history := NewWithT(t), newPodHistory()
	one := func(string) int64 { return 1 }
	see := func(name string, phase corev1.PodPhase) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node", Volumes: make([]corev1.Volume, 1)}}
		pod.Name, pod.Status.Phase = name, phase
		pod.Spec.Volumes[0].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
		history.note(pod, false)
	}
	see("first", corev1.PodRunning)
	see("first", corev1.PodSucceeded)
	see("second", corev1.PodRunning)
	see("third", corev1.PodPending)
	g.Expect(neverTwoWriters(history, one)).To(Succeed())
	see("third", corev1.PodRunning)
	g.Expect(neverTwoWriters(history, one)).To(MatchError(ContainSubstring("[second@ third@]")))
	g.Expect(neverTwoWriters(history, func(string) int64 { return 2 })).To(Succeed())
}

func TestNewerRevisionStands(t *testing.T) {
	g, v := NewWithT(t), viewOf(t, "spec: {minReadySeconds: 1}")
	add := func(deployed bool, spec string) {
		v.revisions = append(v.revisions, revision{len(v.revisions) + 1, deployed, viewOf(t, spec).objects})
	}
	add(false, "spec: {minReadySeconds: 2}")
	g.Expect(newerRevisionStands(v, &deeds{})).To(Succeed())
	add(true, "spec: {minReadySeconds: 2}")
	g.Expect(newerRevisionStands(v, &deeds{})).To(MatchError(ContainSubstring("revision 3 in [.spec.minReadySeconds]")))
	g.Expect(newerRevisionStands(v, &deeds{replaced: map[ref]int{web: 2}})).NotTo(Succeed(), "the actor came before the revision")
	g.Expect(newerRevisionStands(v, &deeds{replaced: map[ref]int{web: 3}})).To(Succeed())
	add(false, "spec: {minReadySeconds: 1}")
	g.Expect(newerRevisionStands(v, &deeds{})).To(Succeed())
}

func TestNoConsumerLeftStopped(t *testing.T) {
	g := NewWithT(t)
	g.Expect(noConsumerLeftStopped(viewOf(t, running), migration, &deeds{}, false)).To(Succeed())
	g.Expect(noConsumerLeftStopped(viewOf(t, "spec: {replicas: 1}"), migration, &deeds{}, false)).To(MatchError(ContainSubstring("0 of 1")))
	down := viewOf(t, stopped)
	g.Expect(noConsumerLeftStopped(down, migration, &deeds{}, false)).To(MatchError(ContainSubstring("scaled to 0")))
	g.Expect(noConsumerLeftStopped(down, migration, &deeds{scaled: new(int64(2))}, false)).NotTo(Succeed())
	g.Expect(noConsumerLeftStopped(down, migration, &deeds{scaled: new(int64(0))}, false)).To(Succeed())
	g.Expect(noConsumerLeftStopped(down, migration, &deeds{}, true)).To(Succeed())
}

func TestMessageIsTrue(t *testing.T) {
	asItIs := func(*view) {}
	stop := func(v *view) { v.objects = viewOf(t, stopped).objects }
	cutOver := func(v *view) { bind(v, "data", "new"); bind(v, "data-backup", "old") }
	for message, c := range map[string]struct{ right, wrong func(*view) }{
		"spec.abort was set. Everything was put back":                                                         {asItIs, cutOver},
		"somebody resumed the release. Everything was put back":                                               {asItIs, func(v *view) { v.objects[web].SetAnnotations(map[string]string{v1alpha1.PlanAnnotation: "p"}) }},
		"spec.abort was set. Nothing was changed":                                                             {asItIs, stop},
		"Plan p succeeded: the release is Ready on revision 1":                                                {cutOver, stop},
		"Scaled Deployment ns/web back to 1":                                                                  {asItIs, stop},
		"Lifted our hold on the release":                                                                      {asItIs, func(v *view) { v.release.Spec.Suspend = true }},
		"Staging claim ns/data-staging is gone":                                                               {asItIs, func(v *view) { v.objects[ref{claimKind, "data-staging"}] = &object{} }},
		"Gave volume old back to PersistentVolumeClaim ns/data":                                               {asItIs, func(v *view) { bind(v, "data-backup", "old") }},
		"Cut PersistentVolumeClaim ns/data over to volume new. Backup claim data-backup holds the old volume": {cutOver, func(v *view) { bind(v, "data", "new") }},
	} {
		t.Run(message, func(t *testing.T) {
			g, told := NewWithT(t), &telling{scenario: migration, deeds: &deeds{}, plan: "p", start: viewOf(t, running)}
			right, wrong := viewOf(t, running), viewOf(t, running)
			c.right(right)
			c.wrong(wrong)
			g.Expect(messageIsTrue(message, told, right)).To(Succeed())
			g.Expect(messageIsTrue(message, told, wrong)).NotTo(Succeed())
			g.Expect(messageIsTrue(message, told, wrong, right)).To(Succeed(), "it was true before a move")
		})
	}
}
