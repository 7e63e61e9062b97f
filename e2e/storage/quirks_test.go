//go:build e2e

package storage

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// Each claim is mounted a second time as a warm mover does it.
func TestSecondMounts(t *testing.T) {
	s := inParallel(t)
	kinds := map[string]driver.SecondMount{"harmless": driver.Harmless, "refused": driver.Refused, "harmful": driver.TurnsReadOnly}
	for claim, kind := range kinds {
		s.claim(claim, csi.Class{Parameters: driver.Parameters{SecondMount: kind}})
	}
	s.pod("app", s.Node2, []string{"harmless", "refused", "harmful"})
	s.awaitRunning("app")
	s.shell("app", "for dir in harmless refused harmful; do echo $dir >/$dir/note; done")
	for claim := range kinds {
		s.pod(claim, s.Node2, []string{claim}, "{claimName:", "{readOnly: true, claimName:")
	}

	s.awaitRunning("harmless", "harmful")
	s.awaitWarning("refused", "FailedMount", "device already mounted")
	s.Expect(s.phase("refused")).To(Equal(corev1.PodPending))
	s.Expect(s.shell("app", "touch /harmless/new /refused/new; ! touch /harmful/new 2>&1")).To(ContainSubstring("Read-only file system"))

	s.Kubectl("delete", "pod", "app")
	s.awaitRunning("refused")
	for claim := range kinds {
		s.Expect(s.shell(claim, "cat /*/note")).To(Equal(claim + "\n"))
	}
}

func TestSecretsNamedAfterTheClaim(t *testing.T) {
	s := inParallel(t)
	secret := func(name string) {
		s.Apply(fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: {%s: sesame}", name, driver.SecretKey))
	}
	s.claim("data", csi.Class{
		Parameters: driver.Parameters{Encrypted: true}, ProvisionerSecret: "${pvc.name}-admin", NodeSecret: "${pvc.name}-key",
	})
	s.awaitWarning("data", "ProvisioningFailed", `"data-admin" not found`)
	s.Expect(s.Claim("data").Status.Phase).To(Equal(corev1.ClaimPending))
	secret("data-admin")
	s.Expect(s.volume("data").Spec.CSI.NodeStageSecretRef).To(Equal(&corev1.SecretReference{Namespace: s.Target, Name: "data-key"}))

	s.pod("app", s.Node3, []string{"data"})
	s.awaitWarning("app", "FailedMount", `"data-key" not found`)
	secret("data-key")
	s.awaitRunning("app")
}

func TestDirectoriesNamedAfterTheClaim(t *testing.T) {
	s := inParallel(t)
	in := func(directory string) csi.Class {
		return csi.Class{Parameters: driver.Parameters{Shared: true, Directory: "${pvc.namespace}/" + directory}}
	}
	s.claim("data", in("${pvc.name}"))
	s.claim("other", in("${pvc.name}"))
	s.claim("alias", in("${pvc.annotations['path']}"), "{name: alias}", "{name: alias, annotations: {path: data}}")
	// With nothing to attach, nothing keeps a ReadWriteOnce claim to one node.
	for _, node := range []*harness.Node{s.Node2, s.Node3} {
		s.pod(node.Name, node, []string{"data", "other", "alias"})
	}
	s.awaitRunning("node2", "node3")
	s.Expect(s.attachments("data")).To(BeEmpty())
	s.shell("node2", "echo text >/data/note")
	s.Expect(s.shell("node3", "ls /*/note")).To(Equal("/alias/note\n/data/note\n"))
}
