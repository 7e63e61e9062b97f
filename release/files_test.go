package main

import (
	"archive/zip"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/engine"
	"sigs.k8s.io/yaml"
)

var example = release{Version: "1.2.3", Registry: "registry.example:8443/team", Source: "https://git.example/a", Platforms: allPlatforms}

func TestChartNamesTheImage(t *testing.T) {
	g, out := NewWithT(t), t.TempDir()
	g.Expect(writeChart(example, "../config/chart", out)).To(Succeed())
	c, err := loader.Load(filepath.Join(out, example.chartFile()))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.Metadata).To(And(HaveField("Version", "1.2.3"), HaveField("AppVersion", "1.2.3")))
	values, err := chartutil.ToRenderValues(c, nil, chartutil.ReleaseOptions{Name: "any", Namespace: "any"}, nil)
	g.Expect(err).NotTo(HaveOccurred())
	rendered, err := engine.Render(c, values)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(strings.Count(rendered[project+"/templates/deployment.yaml"], example.image())).To(Equal(2), "the controller's and the movers'")
}

func TestValuesKeepTheirText(t *testing.T) {
	g := NewWithT(t)
	const values = "other:\n  repository: a\n\n# Why.\nimage:\n  repository: "
	g.Expect(withRepository([]byte(values+"a\n"), "b")).To(BeEquivalentTo(values + "\"b\"\n"))
	for _, unfit := range []string{"image: {repository: a, tag: b}", "image: {}"} {
		g.Expect(withRepository([]byte(unfit), "b")).Error().To(MatchError(ContainSubstring("image.repository")))
	}
}

func TestManifestNamesTheImage(t *testing.T) {
	g, out := NewWithT(t), t.TempDir()
	g.Expect(writeManifest(example, "../config", out)).To(Succeed())
	text, err := os.ReadFile(filepath.Join(out, "install.yaml"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(string(text)).To(HavePrefix("apiVersion: v1\nkind: Namespace\n"))
	g.Expect(strings.Count(string(text), example.image())).To(Equal(2), "the controller's and the movers'")
}

func TestKrewDescribesTheArchives(t *testing.T) {
	g, out := NewWithT(t), t.TempDir()
	for _, p := range allPlatforms {
		g.Expect(writeArchive(example, program{platform: p, Data: []byte(p.String())}, []byte("terms"), out)).To(Succeed())
	}
	g.Expect(writeKrew(example, out)).To(Succeed())
	g.Expect(writeChecksums(out)).To(Succeed())
	text, err := os.ReadFile(filepath.Join(out, krewFile))
	g.Expect(err).NotTo(HaveOccurred())
	var plugin krewPlugin
	g.Expect(yaml.UnmarshalStrict(text, &plugin)).To(Succeed())
	g.Expect(plugin.Spec.Platforms).To(HaveLen(len(allPlatforms)))

	const archive = "helm-remediator_1.2.3_windows_amd64.zip"
	windows := plugin.Spec.Platforms[len(allPlatforms)-1]
	g.Expect(windows.URI).To(Equal("https://git.example/a/releases/download/v1.2.3/" + archive))
	g.Expect(os.ReadFile(filepath.Join(out, "checksums.txt"))).To(ContainSubstring(windows.SHA256 + "  " + archive + "\n"))
	files, err := zip.OpenReader(filepath.Join(out, archive))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(windows.Bin).To(Equal("helm-remediator.exe"))
	g.Expect(fs.ReadFile(files, windows.Bin)).To(BeEquivalentTo("windows/amd64"))
	g.Expect(files.Close()).To(Succeed())
}

func TestBuildSparesOtherFiles(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	notes := filepath.Join(dir, "notes")
	g.Expect(os.WriteFile(notes, nil, 0o600)).To(Succeed())
	g.Expect(build(t.Context(), example, dir)).To(MatchError(ContainSubstring("something other than a release")))
	g.Expect(notes).To(BeARegularFile())
}
