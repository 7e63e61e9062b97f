package render

import (
	"testing"

	"github.com/Masterminds/semver/v3"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestLineBreakBeforeASeparator(t *testing.T) {
	const head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n"
	files := map[string]string{"all.yaml": head + "  script: |\n    run\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n"}
	for _, c := range []struct{ version, deployed, want string }{
		{"1.6.2", `"run\n"`, "run"}, {"1.6.3", "run", "run\n"}, {"1.5.5", "other", "run"},
		{"", "run", "run"}, {"", `"run\n"`, "run\n"}, {"", "other", "run\n"},
	} {
		j := Job{Release: &helmv2.HelmRelease{}}
		j.Renderer.Version, _ = semver.NewVersion(c.version)
		j.Past.Manifest = head + "  script: " + c.deployed
		objects, _, err := j.postRender(j.documents(files))
		g := NewWithT(t)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(objects).To(HaveLen(2))
		g.Expect(kube.Text(objects[0], "data.script")).To(Equal(c.want), "%+v", c)
	}
}

func TestHooksFollowThePostRenderStrategy(t *testing.T) {
	documents := []string{
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "{apiVersion: v1, kind: ConfigMap, metadata: {name: b, annotations: {helm.sh/hook: test}}}",
	}
	for strategy, labelled := range map[helmv2.PostRenderStrategy]bool{"": true, helmv2.PostRenderStrategySeparate: true, helmv2.PostRenderStrategyNoHooks: false} {
		j := Job{Release: &helmv2.HelmRelease{Spec: helmv2.HelmReleaseSpec{PostRenderStrategy: strategy}}}
		objects, hooks, err := j.postRender(documents)
		g := NewWithT(t)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(objects).To(ConsistOf(HaveField("GetName()", "a")))
		g.Expect(hooks).To(ConsistOf(HaveField("GetName()", "b")))
		g.Expect(len(hooks[0].GetLabels()) > 0).To(Equal(labelled), string(strategy))
	}
}
