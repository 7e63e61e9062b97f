package config

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

var digest = "sha256:" + strings.Repeat("a", 64)

func TestMoverImageFollowsTheController(t *testing.T) {
	for _, c := range []struct{ base, change, want string }{
		{"default", "newTag: v2", "helm-remediator:v2"},
		{"default", "newName: 'mirror.example:5000/hr', digest: '" + digest + "'", "mirror.example:5000/hr@" + digest},
		{"diagnose", "newTag: v2", "helm-remediator:v2"},
		{"namespaced", "newTag: '1.10'", "helm-remediator:1.10"},
		{"lockdown", "newName: mirror.example/hr, newTag: v2", "mirror.example/hr:v2"},
	} {
		expectImage(t, overlay(t, "{resources: [config/"+c.base+"], images: [{name: helm-remediator, "+c.change+"}]}"), c.want)
	}
}

func TestComponentsWithNoEffectAreRefused(t *testing.T) {
	t.Parallel()
	for _, base := range []string{"lockdown", "diagnose", "diagnose-lockdown"} {
		for _, component := range []string{"rbac-objects", "all-kinds"} {
			_, err := tool(t, "", "kubectl", "kustomize", site(t, with(base, component)))
			NewWithT(t).Expect(err).To(MatchError(ContainSubstring(component+"-has-no-effect-under-lockdown-or-diagnose")), base)
		}
	}
}
