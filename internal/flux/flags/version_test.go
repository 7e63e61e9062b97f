package flags

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestVersionOfAnImage(t *testing.T) {
	g := NewWithT(t)
	for _, image := range []string{"example.com/fluxcd/helm-controller:v1.6.3", "example.com:5000/helm-controller:1.6.3-debian-12@sha256:00"} {
		g.Expect(versionOf(image)).To(HaveField("String()", "1.6.3"))
	}
	for _, image := range []string{"helm-controller", "helm-controller:latest", "example.com:5000/helm-controller@sha256:00", "bundle:1.6.3"} {
		g.Expect(versionOf(image)).To(BeNil(), image)
	}
}
