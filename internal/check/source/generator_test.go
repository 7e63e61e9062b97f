package source

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

var generatedApp = Ref{"ExternalArtifact", "ns", "app"}

func generator(spec string) string {
	return `{apiVersion: source.extensions.fluxcd.io/v1beta1, kind: ArtifactGenerator, metadata: {name: parts, namespace: ns}, spec: {
		sources: [{alias: git, kind: GitRepository, name: fleet}, {alias: other, kind: GitRepository, name: other}], ` + spec + "}}"
}

func copies(operations string) string {
	return generator("artifacts: [{name: app, copy: [" + operations + "]}]")
}

func TestCopyOperations(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{"base/a.yaml": "{x: 1, w: {z: 1}}", "base/sub/b.md": "b", "prod/a.yaml": "x: 2\n---\nw: {v: 2}", "c.tgz": string(s.tarball(files{"c/d": "d", "c/logo.png": ""}))})
	s.cluster(repository("fleet", s.fleet.URL(), "")).use(s.fleet.Dir, "ns/fleet")
	const a = "{x: 1, w: {z: 1}}"
	for operations, want := range map[string]files{
		"{from: '@git/base/**', to: '@artifact/'}":                        {"a.yaml": a, "sub/b.md": "b"},
		"{from: '@git/base/**', to: '@artifact/x/', exclude: ['*.md']}":   {"x/a.yaml": a},
		"{from: '@git/base/**', to: '@artifact/', exclude: ['sub/*.md']}": {"a.yaml": a},
		"{from: '@git/base/', to: '@artifact/x', exclude: [sub]}":         {"x/base/a.yaml": a},
		"{from: '@git/base/*.yaml', to: '@artifact/x/'}":                  {"x/base/a.yaml": a},
		"{from: '@git/base/a.yaml', to: '@artifact/x/'}":                  {"x/a.yaml": a},
		"{from: '@git/**/*.tgz', to: '@artifact/x', strategy: Extract}":   {"x/c/d": "d"},

		"{from: '@git/base/a.yaml', to: '@artifact/v'}, {from: '@git/prod/a.yaml', to: '@artifact/v', strategy: Merge}": {"v": "w:\n  v: 2\n  z: 1\nx: 2\n"},
	} {
		s.merge(copies(operations))
		s.Expect(s.after(generatedApp)).To(Equal(want), operations)
	}
	for operations, problem := range map[string]string{
		"{from: '@git/none/**', to: '@artifact/'}":      "no file matches",
		"{from: '@git/../base', to: '@artifact/'}":      "no such path",
		"{from: '@git/base', to: '@artifact/../../up'}": "leads out",
		"{from: '@none/base', to: '@artifact/'}":        "names no source",
	} {
		s.merge(copies(operations))
		s.expectFailure(generatedApp, "ArtifactGenerator parts", problem)
	}
	s.expectFailure(Ref{generatedApp.Kind, "ns", "foreign"}, "no ArtifactGenerator makes it")
}

func TestGeneratedArtifactsFollowTheirSources(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	deployed := s.fleet.Commit(files{"apps/App/Chart.yaml": chartFile("app", "1.0.0"), "apps/App/templates/a": "old", "apps/gone/a": ""})
	dir, live := s.fleet.Clone(), repository("fleet", s.fleet.URL(), "", deployed)
	patterned := generator("pathPattern: '@git/apps/{name}', artifacts: [{name: '{name}', copy: [{from: '@git/apps/{name}/**', to: '@artifact/{name}/'}]}]")
	s.cluster(live, patterned).use(dir, "")
	first, err := s.Artifact(ctx, generatedApp)
	s.Expect(first, err).To(HaveField("Revision", MatchRegexp("^latest@sha256:[0-9a-f]{64}$")))
	hr := s.helmRelease("chartRef: {kind: ExternalArtifact, name: app}", "")
	hr.Status.History[0].OCIDigest = first.Revision

	s.cluster(live, patterned, manifest("ExternalArtifact", "app", "", first.Revision))
	s.Expect(s.ChartMoves(ctx, hr)).To(BeFalse())
	s.Expect(s.find(hr).Deployed).To(BeTrue())
	s.Expect(os.RemoveAll(filepath.Join(dir, "apps/gone"))).To(Succeed())
	s.use(dir, "")
	s.Expect(s.ChartMoves(ctx, hr)).To(BeTrue())
	s.Expect(s.find(hr).Deployed).To(BeTrue(), "its own files are the same")
	s.expectFailure(Ref{generatedApp.Kind, "ns", "gone"}, "no ArtifactGenerator makes it")

	gitserver.Write(t, dir, files{"apps/App/templates/a": "new"})
	s.use(dir, "")
	s.Expect(s.find(hr)).To(And(HaveField("Deployed", false), HaveField("Build", HaveLen(12))))
	s.Expect(s.find(hr).Fetch()).To(hasTemplate("new"))
	s.Expect(contents(s.Deployed(ctx, generatedApp, first.Revision))).To(HaveKeyWithValue("App/templates/a", "old"))
	s.Expect(s.Deployed(ctx, generatedApp, "latest@sha256:older")).Error().To(says("no longer give the revision"))
	s.Expect(s.server.Fetches()).To(BeZero())

	s.cluster(live, repository("other", s.server.URL+"/other", ""), copies("{from: '@other/a', to: '@artifact/'}")).use(dir, "")
	s.Expect(s.Moves(ctx, generatedApp)).To(BeFalse(), "it takes nothing from the checkout")
	s.merge(copies("{from: '@other/b', to: '@artifact/'}"))
	s.Expect(s.Moves(ctx, generatedApp)).To(BeTrue())
}
