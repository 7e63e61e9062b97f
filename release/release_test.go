//go:build linux

// Package release tests make release and make publish. e2e/release installs what they make.
package release

import (
	"archive/tar"
	"archive/zip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"
)

// run runs a command in the repository's root, and returns its output. If the command fails, the output is in the error.
func run(env []string, command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = "..", append(append(os.Environ(), "MAKEFLAGS="), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s%w", out, err)
	}
	return string(out), nil
}

// buildInto runs the script on a directory that holds a file of the user's, so that it stops right after its checks.
func buildInto(t *testing.T, setting string) error {
	g, dist := NewWithT(t), t.TempDir()
	g.Expect(os.WriteFile(dist+"/notes", nil, 0o600)).To(Succeed())
	_, err := run([]string{"VERSION=1.2.3", "REGISTRY=registry.example", "PLATFORMS=", "SOURCE=", "DIST=" + dist, setting}, "release/release.sh", "build")
	g.Expect(dist + "/notes").To(BeARegularFile())
	return err
}

func TestWrongSettingsAreNamed(t *testing.T) {
	for variable, values := range map[string][]string{
		"VERSION": {"", "v1.2.3", "1.2", "1.2.3+build", "01.2.3", "1.2.3-01", "1.2.3 -X a=b", "latest"},
		"REGISTRY": {
			"", "team", "team/sub", "https://registry.example", "oci://registry.example/a", "registry.example/", "registry.example/Team",
			"Registry.example", "registry.example/a:1", "registry.example/a@b", "user@registry.example", "registry.example/a b", "registry.example:port",
		},
		"PLATFORMS": {"linux", "linux/amd64,plan9/386", "darwin/arm64"},
		"SOURCE":    {"git.example/a", "https://user:word@git.example/a", `https://git.example/"a`},
	} {
		for _, value := range values {
			NewWithT(t).Expect(buildInto(t, variable+"="+value)).To(MatchError(HavePrefix(variable)), "%s=%s", variable, value)
		}
	}
}

func TestRightSettingsPassAndOtherFilesAreSpared(t *testing.T) {
	for _, setting := range []string{
		"VERSION=1.2.3-rc.1", "REGISTRY=registry.example:8443/a/b-c", "REGISTRY=localhost", "REGISTRY=127.0.0.1:5000",
		"PLATFORMS=windows/amd64, linux/arm64 linux/arm64", "SOURCE=https://git.example/a/",
	} {
		NewWithT(t).Expect(buildInto(t, setting)).To(MatchError(ContainSubstring("something other than a release")), setting)
	}
}

// newRegistry serves a registry that wants a password. It returns the variables of a user who has run docker login.
func newRegistry(t *testing.T) (host string, env []string) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "user" || password != "word" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host, dir := server.Listener.Addr().String(), t.TempDir()
	config := `{"auths": {"` + host + `": {"auth": "dXNlcjp3b3Jk"}}}`
	NewWithT(t).Expect(os.WriteFile(dir+"/config.json", []byte(config), 0o600)).To(Succeed())
	return host, []string{"DOCKER_CONFIG=" + dir, "HELM_CONFIG_HOME=" + dir}
}

// standInPrograms returns the variable that makes Go build empty programs, because the real ones take minutes.
func standInPrograms(t *testing.T) string {
	g, dir := NewWithT(t), t.TempDir()
	g.Expect(os.WriteFile(dir+"/main.go", []byte("package main\n\nfunc main() {}\n"), 0o600)).To(Succeed())
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{"main.go": dir + "/main.go", "mover/main.go": dir + "/main.go"}})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(os.WriteFile(dir+"/overlay.json", overlay, 0o600)).To(Succeed())
	return "GOFLAGS=-overlay=" + dir + "/overlay.json"
}

func TestReleaseAndPublish(t *testing.T) {
	g, dist := NewWithT(t), filepath.Join(t.TempDir(), "dist")
	host, env := newRegistry(t)
	env = append(env, standInPrograms(t), "VERSION=1.2.3", "REGISTRY="+host+"/team", "SOURCE=https://git.example/a", "DIST="+dist,
		"PLATFORMS=windows/amd64,linux/"+runtime.GOARCH)
	image, linux := host+"/team/helm-remediator:1.2.3", "helm-remediator_1.2.3_linux_"+runtime.GOARCH
	const chart, windows = "helm-remediator-1.2.3.tgz", "helm-remediator_1.2.3_windows_amd64.zip"
	g.Expect(run(env, "make", "publish")).Error().To(MatchError(ContainSubstring("run make release first")))
	g.Expect(run(env, "make", "release")).To(ContainSubstring("Wrote helm-remediator 1.2.3"))

	read := func(g *WithT, file string) string {
		data, err := os.ReadFile(filepath.Join(dist, file))
		g.Expect(err).NotTo(HaveOccurred())
		return string(data)
	}
	sum := func(g *WithT, file string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(read(g, file)))) }

	t.Run("files", func(t *testing.T) {
		g := NewWithT(t)
		files := []string{chart, linux + ".spdx.json", linux + ".tar.gz", windows, "install.yaml", "krew.yaml"}
		g.Expect(fs.Glob(os.DirFS(dist), "*")).To(ConsistOf(append(files, "checksums.txt", "image")))
		for _, file := range files {
			g.Expect(read(g, "checksums.txt")).To(ContainSubstring(sum(g, file) + "  " + file + "\n"))
		}
		g.Expect(read(g, linux+".spdx.json")).To(ContainSubstring("pkg:deb/debian/rsync@"))
		g.Expect(run(nil, "tar", "-tf", filepath.Join(dist, linux+".tar.gz"))).To(WithTransform(strings.Fields, ConsistOf("helm-remediator", "LICENSE")))
	})
	t.Run("chart and manifest", func(t *testing.T) {
		g := NewWithT(t)
		rendered, err := run(nil, ".tools/release/bin/helm", "template", filepath.Join(dist, chart))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(strings.Count(rendered, image)).To(Equal(2), "the controller's and the movers'")
		g.Expect(run(nil, ".tools/release/bin/helm", "show", "all", filepath.Join(dist, chart))).To(And(
			ContainSubstring("appVersion: 1.2.3\n"), ContainSubstring("home: https://git.example/a\n"), ContainSubstring("\n\n# The image of the controller")))
		g.Expect(read(g, "install.yaml")).To(HavePrefix("apiVersion: v1\nkind: Namespace\n"))
		g.Expect(strings.Count(read(g, "install.yaml"), image)).To(Equal(2), "the controller's and the movers'")
	})
	t.Run("krew", func(t *testing.T) {
		g := NewWithT(t)
		type download struct{ URI, SHA256, Bin string }
		var plugin struct {
			Metadata struct{ Name string }
			Spec     struct {
				Version   string
				Platforms []download
			}
		}
		g.Expect(yaml.Unmarshal([]byte(read(g, "krew.yaml")), &plugin)).To(Succeed())
		g.Expect(plugin).To(And(HaveField("Metadata.Name", "helm-remediator"), HaveField("Spec.Version", "v1.2.3")))
		const downloads = "https://git.example/a/releases/download/v1.2.3/"
		g.Expect(plugin.Spec.Platforms).To(ConsistOf(
			download{downloads + windows, sum(g, windows), "helm-remediator.exe"},
			download{downloads + linux + ".tar.gz", sum(g, linux+".tar.gz"), "helm-remediator"}))
		archive := read(g, windows)
		files, err := zip.NewReader(strings.NewReader(archive), int64(len(archive)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(fs.Glob(files, "*")).To(ConsistOf("helm-remediator.exe", "LICENSE"))
	})
	t.Run("publish", func(t *testing.T) {
		g := NewWithT(t)
		login := remote.WithAuth(&authn.Basic{Username: "user", Password: "word"})
		tag := func(text string) name.Tag {
			tag, err := name.NewTag(text)
			g.Expect(err).NotTo(HaveOccurred())
			return tag
		}
		g.Expect(run(append(env, "VERSION=1.2.4"), "make", "publish")).Error().To(MatchError(ContainSubstring("was built under another name")))
		g.Expect(run(env, "make", "publish")).To(ContainSubstring("Pushed"))
		g.Expect(remote.Get(tag(host+"/team/charts/helm-remediator:1.2.3"), login)).To(HaveField("Manifest", ContainSubstring("helm.chart.content")))
		pulled, err := remote.Image(tag(image), login, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(pulled.ConfigFile()).To(And(
			HaveField("Config.Entrypoint", ConsistOf("/usr/local/bin/helm-remediator")),
			HaveField("Config.Labels", HaveKeyWithValue("org.opencontainers.image.version", "1.2.3"))))
		g.Expect(pathsOf(g, pulled)).To(ContainElements("usr/local/bin/helm-remediator", "usr/local/bin/helm-remediator-mover", "usr/local/bin/rsync"))

		archives := sum(g, windows) + sum(g, linux+".tar.gz")
		g.Expect(run(env, "make", "release", "publish")).To(ContainSubstring("Pushed"), "a second build gives the same image")
		g.Expect(sum(g, windows) + sum(g, linux+".tar.gz")).To(Equal(archives))

		g.Expect(remote.Write(tag(image), empty.Image, login)).To(Succeed())
		g.Expect(run(env, "make", "publish")).Error().To(MatchError(ContainSubstring("already published")))
	})
}

func pathsOf(g *WithT, image v1.Image) (paths []string) {
	files := tar.NewReader(mutate.Extract(image))
	for {
		header, err := files.Next()
		if err == io.EOF {
			return paths
		}
		g.Expect(err).NotTo(HaveOccurred())
		paths = append(paths, header.Name)
	}
}
