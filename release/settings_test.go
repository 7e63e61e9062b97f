package main

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestSettingsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		set    func(*settings, string)
		values []string
	}{
		"VERSION": {func(s *settings, v string) { s.Version = v }, []string{"", "v1.2.3", "1.2", "1.2.3+build", "01.2.3", "1.2.3 -X a=b", "latest"}},
		"REGISTRY": {func(s *settings, v string) { s.Registry = v }, []string{
			"", "team", "team/sub", "https://registry.example", "oci://registry.example/a", "registry.example/", "registry.example/Team",
			"Registry.example", "registry.example/a:1", "registry.example/a@b", "user@registry.example", "registry.example/a b", "registry.example:port",
		}},
		"PLATFORMS": {func(s *settings, v string) { s.Platforms = v }, []string{"linux", "linux/amd64,plan9/386", "darwin/arm64"}},
		"SOURCE":    {func(s *settings, v string) { s.Source = v }, []string{"git.example/a", "https://user:word@git.example/a"}},
	} {
		for _, value := range c.values {
			s := settings{Version: "1.2.3", Registry: "registry.example"}
			c.set(&s, value)
			_, err := s.parse()
			NewWithT(t).Expect(err).To(MatchError(HavePrefix(name)), "%s=%s", name, value)
		}
	}
}

func TestSettingsAccepted(t *testing.T) {
	g := NewWithT(t)
	for _, registry := range []string{"registry.example", "registry.example:8443/a/b-c", "localhost", "127.0.0.1:5000"} {
		r, err := settings{Version: "1.2.3-rc.1", Registry: registry}.parse()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(r.image()).To(Equal(registry + "/helm-remediator:1.2.3-rc.1"))
		g.Expect(r.Platforms).To(Equal(allPlatforms))
	}
	g.Expect(parsePlatforms("windows/amd64, linux/arm64 linux/arm64")).To(Equal([]platform{{"linux", "arm64"}, {"windows", "amd64"}}))
}
