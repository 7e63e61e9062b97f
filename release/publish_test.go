package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/release/pack"
)

var login = remote.WithAuth(&authn.Basic{Username: "user", Password: "word"})

// newRegistry returns a release for a registry that wants a password, and logs in to it as docker login does.
func newRegistry(t *testing.T) release {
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
	host, home := server.Listener.Addr().String(), t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "HELM_CONFIG_HOME"} {
		t.Setenv(variable, home)
	}
	config := `{"auths": {"` + host + `": {"auth": "dXNlcjp3b3Jk"}}}`
	NewWithT(t).Expect(os.WriteFile(filepath.Join(home, "config.json"), []byte(config), 0o600)).To(Succeed())
	r := example
	r.Registry = host + "/team"
	return r
}

func smallRelease(t *testing.T, r release, content string) (dir string) {
	g, dir := NewWithT(t), t.TempDir()
	var images []v1.Image
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := pack.Image(pack.Config{Arch: arch}, pack.Files{"file": {Data: []byte(content)}})
		g.Expect(err).NotTo(HaveOccurred())
		images = append(images, image)
	}
	g.Expect(writeLayout(r, images, dir)).To(Succeed())
	g.Expect(writeChart(r, "../config/chart", dir)).To(Succeed())
	return dir
}

func reference(t *testing.T, text string) name.Reference {
	ref, err := name.ParseReference(text)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return ref
}

func TestPublish(t *testing.T) {
	g, r := NewWithT(t), newRegistry(t)
	g.Expect(publish(t.Context(), r, smallRelease(t, r, "a"))).To(Succeed())
	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(reference(t, r.image()), login, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(image.ConfigFile()).To(HaveField("Architecture", arch))
	}
	chart, err := remote.Get(reference(t, r.Registry+"/charts/helm-remediator:1.2.3"), login)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(chart.Manifest).To(ContainSubstring("application/vnd.cncf.helm.chart.content"))

	g.Expect(publish(t.Context(), r, smallRelease(t, r, "a"))).To(Succeed(), "the same build again")
	g.Expect(publish(t.Context(), r, smallRelease(t, r, "b"))).To(MatchError(ContainSubstring("already published")))
}

func TestPublishNeedsTheMatchingBuild(t *testing.T) {
	g, r := NewWithT(t), newRegistry(t)
	g.Expect(publish(t.Context(), r, t.TempDir())).To(MatchError(ContainSubstring("run make release first")))
	g.Expect(publish(t.Context(), r, smallRelease(t, example, "a"))).To(MatchError(ContainSubstring("was not built as " + r.image())))
}
