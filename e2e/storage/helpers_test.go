//go:build e2e

package storage

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

const size = "64Mi"

// site is a namespace on the cluster of three nodes.
type site struct {
	*fixture.Fixture
	*csi.Cluster
}

func newSite(t *testing.T) site {
	t.Helper()
	cluster := csi.Use(t)
	return site{fixture.New(t, harness.Helm3, harness.Options{}), cluster}
}

func inParallel(t *testing.T) site {
	t.Helper()
	t.Parallel()
	return newSite(t)
}

// claim creates a ReadWriteOnce claim in a new class. The edits are pairs of old and new text.
func (s site) claim(name string, class csi.Class, edits ...string) {
	s.T.Helper()
	s.Apply(charts.Edited(harness.Claim(name, s.NewClass(s.T, class), charts.RWO, size), edits...))
}

// pod creates an idle pod that the scheduler must put on a node. The edits are pairs of old and new text.
func (s site) pod(name string, node *harness.Node, claims []string, edits ...string) {
	s.T.Helper()
	spec := charts.ShellPodSpec("Never", charts.IdleScript, claims...)
	s.Apply(charts.Pod(name, charts.Edited(spec, append(edits, "{restartPolicy:", "{"+on(node)+", restartPolicy:")...)))
}

func on(node *harness.Node) string {
	return fmt.Sprintf("nodeSelector: {%s: %s}", corev1.LabelHostname, node.Name)
}

// writer is the Deployment and Service "web" on the claim "data", with a further line in its pod's spec.
func writer(line string) string {
	return charts.Edited(harness.Writer("web", "data"), "      containers:", "      "+line+"\n      containers:")
}

func (s site) phase(pod string) corev1.PodPhase {
	s.T.Helper()
	return harness.Object[corev1.Pod](s.Release, pod).Status.Phase
}

func (s site) awaitRunning(pods ...string) {
	s.T.Helper()
	for _, pod := range pods {
		s.WaitUntil("pod "+pod+" to run", func(g Gomega) { g.Expect(s.phase(pod)).To(Equal(corev1.PodRunning)) })
	}
}

func (s site) awaitWarning(object, reason string, parts ...string) {
	s.T.Helper()
	s.WaitUntil(reason+" for "+object, func(g Gomega) {
		var events corev1.EventList
		s.List(&events, client.MatchingFields{"involvedObject.name": object, "reason": reason})
		g.Expect(events.Items).To(ContainElement(HaveField("Message", fixture.Containing(parts...))))
	})
}

func (s site) shell(pod, script string) string {
	s.T.Helper()
	return s.Exec(pod, "sh", "-ec", script)
}

// volume waits until a claim is bound.
func (s site) volume(claim string) *corev1.PersistentVolume {
	s.T.Helper()
	s.WaitUntil("claim "+claim+" to be bound", func(g Gomega) { g.Expect(s.Claim(claim).Status.Phase).To(Equal(corev1.ClaimBound)) })
	return harness.Object[corev1.PersistentVolume](s.Release, s.Claim(claim).Spec.VolumeName)
}

// attachments says, for each node with a VolumeAttachment of a claim's volume, whether that is attached.
func (s site) attachments(claim string) map[string]bool {
	s.T.Helper()
	volume, nodes := s.volume(claim).Name, map[string]bool{}
	var list storagev1.VolumeAttachmentList
	s.List(&list)
	for _, attachment := range list.Items {
		if *attachment.Spec.Source.PersistentVolumeName == volume {
			nodes[attachment.Spec.NodeName] = attachment.Status.Attached
		}
	}
	return nodes
}

func (s site) zones(claim string) []string {
	s.T.Helper()
	return s.volume(claim).Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values
}
