package copier

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

const mountsData = "volumeMounts: [{name: data, mountPath: /data}]"

func TestMoverSharesTheConsumersLabelAndPolicy(t *testing.T) {
	g := NewWithT(t)
	consumer := podSpec(g, `securityContext: {seLinuxChangePolicy: Recursive, seLinuxOptions: {level: "s0:c1,c2"}}, containers: [
  {name: sidecar, securityContext: {seLinuxOptions: {level: "s0:c3,c4"}}},
  {name: main, securityContext: {seLinuxOptions: {level: "s0:c5,c6", type: spc_t}}, `+mountsData+`}]`)
	pod := PlacementOf(consumer, "data").job(&volume.Claim{}, moverpod.Settings{}, task{Pass: mover.Warm}).Spec.Template.Spec
	g.Expect(pod.SecurityContext.SELinuxOptions).To(Equal(&corev1.SELinuxOptions{Level: "s0:c5,c6"}))
	g.Expect(pod.SecurityContext.SELinuxChangePolicy).To(HaveValue(Equal(corev1.SELinuxChangePolicyRecursive)))
	g.Expect(consumer.SecurityContext.SELinuxOptions.Level).To(Equal("s0:c1,c2"), "the consumer's pod is left as it is")

	_, costs := PlacementOf(consumer, "data").Disclosure()
	g.Expect(costs).To(BeEmpty())
	own, _ := Placement{}.at("s0:c1,c2").security()
	g.Expect(own.SELinuxChangePolicy).To(HaveValue(Equal(corev1.SELinuxChangePolicyRecursive)), "the consumer's mount has no context option")

	empty := podSpec(g, `securityContext: {seLinuxOptions: {level: "s0:c1,c2"}}, containers: [{name: main, securityContext: {seLinuxOptions: {}}, `+mountsData+`}]`)
	inherited, _ := PlacementOf(empty, "data").security()
	g.Expect(inherited).To(Equal(own), "a container with empty options has its pod's level")
}

func TestConsumersThatLabelOnlyAPart(t *testing.T) {
	g := NewWithT(t)
	const subPath = "containers: [{name: main, volumeMounts: [{name: data, mountPath: /data, subPath: db}]}]"
	for pod, partial := range map[string]bool{
		"containers: [{name: main, " + mountsData + "}]": false,
		subPath: true,
		subPath + ", initContainers: [{name: init, " + mountsData + "}]":                                   false,
		"containers: [{name: main, securityContext: {privileged: true}, " + mountsData + "}]":              true,
		"containers: [{name: main, securityContext: {seLinuxOptions: {type: spc_t}}, " + mountsData + "}]": true,
	} {
		g.Expect(PlacementOf(podSpec(g, pod), "data").Partial).To(Equal(partial), pod)
	}
}

func TestColdCopyRelabelsOnlyWhatTheConsumerCanReadAfterwards(t *testing.T) {
	g := NewWithT(t)
	pinned := func(partial bool) Placement {
		return Placement{Labelling: Labelling{Relabels: true, Partial: partial}}.at("s0:c1,c2")
	}
	writer := PlacementOf(podSpec(g, "containers: [{name: main, "+mountsData+"}]"), "data")
	for name, c := range map[string]struct {
		placement Placement
		own       mover.Label
		relabels  bool
	}{
		"a random level":               {writer, "u:r:container_t:s0:c1,c2", true},
		"no SELinux":                   {writer, "", false},
		"a runtime that labels no pod": {writer, "u:r:container_runtime_t:s0", false},
		"a pinned level":               {pinned(false), "u:r:container_t:s0:c1,c2", false},
		"a pinned level and a subPath": {pinned(true), "u:r:container_t:s0:c1,c2", true},
		"a plan of an earlier version": {Placement{}, "u:r:container_t:s0:c1,c2", false},
	} {
		first := Copy{Move: volume.Move{Claim: &volume.Claim{}}, Placement: c.placement, Pass: mover.Prepare, state: &moverState{}}
		g.Expect(first.noteLabels(mover.Report{SELinux: mover.SELinux{Own: c.own}})).To(Succeed())
		g.Expect(first.As("final", mover.Final).fitted(t.Context(), nil)).To(HaveField("NoReadOnly", c.relabels), name)
	}
}

func TestWhatEachPassMounts(t *testing.T) {
	g := NewWithT(t)
	claim := &volume.Claim{Heir: &volume.Heir{Name: "heir", InUse: true}}
	claim.Name = "data"
	mounts := func(p Placement, t task) map[string]corev1.PersistentVolumeClaimVolumeSource {
		all := map[string]corev1.PersistentVolumeClaimVolumeSource{}
		for _, v := range p.job(claim, moverpod.Settings{}, t).Spec.Template.Spec.Volumes[1:] {
			all[v.Name] = *v.PersistentVolumeClaim
		}
		return all
	}
	only := func(name string, readOnly bool) map[string]corev1.PersistentVolumeClaimVolumeSource {
		return map[string]corev1.PersistentVolumeClaimVolumeSource{sourceVolume: {ClaimName: name, ReadOnly: readOnly}}
	}
	writable, reader := Placement{Method: Method{NoReadOnly: true}}, Placement{Labelling: Labelling{ReadOnly: true}}
	g.Expect(mounts(Placement{}, task{Pass: mover.Flush})).To(Equal(only("data", true)))
	g.Expect(mounts(writable, task{Pass: mover.Flush})).To(Equal(only("data", false)))
	g.Expect(mounts(writable, task{Pass: mover.Warm})[sourceVolume]).To(Equal(only("data", true)[sourceVolume]), "the application runs")
	g.Expect(mounts(Placement{}, task{Pass: mover.Warm, Clone: "clone"})[sourceVolume]).To(Equal(only("clone", false)[sourceVolume]))
	g.Expect(mounts(Placement{}, task{Pass: mover.Inspect})).To(Equal(only("heir", false)))
	g.Expect(mounts(reader, task{Pass: mover.Inspect})).To(Equal(only("heir", true)), "the application would not label it again")
}

// driverWith holds one CSIDriver.
type driverWith struct {
	client.Reader
	policy storagev1.FSGroupPolicy
}

func (d driverWith) Get(_ context.Context, _ client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	obj.(*storagev1.CSIDriver).Spec.FSGroupPolicy = &d.policy
	return nil
}

func TestWhenAStartTouchesEveryFile(t *testing.T) {
	g := NewWithT(t)
	const usual = storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy
	for _, c := range []struct {
		security, fsType string
		policy           storagev1.FSGroupPolicy
		touches          bool
	}{
		{"fsGroup: 1", "ext4", usual, true},
		{"fsGroup: 1", "", usual, false},
		{"fsGroup: 1", "", storagev1.FileFSGroupPolicy, true},
		{"fsGroup: 1", "ext4", storagev1.NoneFSGroupPolicy, false},
		{"fsGroup: 1, fsGroupChangePolicy: OnRootMismatch", "ext4", usual, false},
		{"runAsUser: 1", "ext4", usual, false},
	} {
		pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}}
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{FSType: c.fsType}
		why, err := WhyRestamped(t.Context(), driverWith{policy: c.policy}, podSpec(g, "securityContext: {"+c.security+"}"), "data", pv)
		g.Expect(why != "", err).To(Equal(c.touches), "%+v", c)
	}
}
