package source

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestMain(m *testing.M) { apitest.Main(m) }

// realSite has a real API server, and Flux's own source-controller for one namespace.
type realSite struct {
	*site
	ns      *apitest.Namespace
	storage string
}

func newRealSite(t *testing.T) realSite {
	program := os.Getenv("SOURCE_CONTROLLER_BIN")
	if program == "" {
		t.Skip("SOURCE_CONTROLLER_BIN is not set")
	}
	s := realSite{newSite(t), apitest.New(t), t.TempDir()}
	c, kubeconfig := s.ns.Config, filepath.Join(t.TempDir(), "kubeconfig")
	s.Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "c", Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c"}},
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: c.Host, CertificateAuthorityData: c.CAData, CertificateAuthority: c.CAFile, TLSServerName: c.ServerName}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {Token: c.BearerToken, ClientCertificateData: c.CertData, ClientKeyData: c.KeyData}},
	}, kubeconfig)).To(Succeed())
	controller := exec.CommandContext(t.Context(), program, "--storage-path="+s.storage, "--watch-all-namespaces=false", "--requeue-dependency=1s",
		"--storage-addr=127.0.0.1:0", "--storage-adv-addr=127.0.0.1:0", "--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0")
	controller.Env = []string{"KUBECONFIG=" + kubeconfig, "RUNTIME_NAMESPACE=" + s.ns.Name, "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir()}
	s.Expect(controller.Start()).To(Succeed())
	t.Cleanup(func() { _ = controller.Wait() })
	return s
}

// publish creates an object, and returns what source-controller has stored for it.
func (s realSite) publish(text string) (Ref, *meta.Artifact) {
	obj := s.parse(text)
	obj.SetNamespace(s.ns.Name)
	if spec := obj.Object["spec"].(map[string]any); spec["interval"] == nil {
		spec["interval"] = "1h"
	}
	s.Expect(s.ns.Client.Create(s.t.Context(), obj)).To(Succeed())
	ref := Ref{obj.GetKind(), s.ns.Name, obj.GetName()}
	return ref, s.stored(ref, Not(BeEmpty()))
}

func (s realSite) stored(ref Ref, revision OmegaMatcher) *meta.Artifact {
	source := kinds[ref.Kind]()
	s.Eventually(func(g Gomega) {
		g.Expect(s.ns.Client.Get(s.t.Context(), ref.key(), source)).To(Succeed())
		g.Expect(revisionOf(source)).To(revision, "%+v", source)
	}, time.Minute, 100*time.Millisecond).Should(Succeed())
	return source.GetArtifact()
}

func TestArtifactsAreThoseOfTheRealSourceController(t *testing.T) {
	s := newRealSite(t)
	module, ruled, keys := s.server.Repository("team/module"), s.server.Repository("ruled"), s.server.SSH()
	all := files{"a/x.md": "1", "a/logo.png": "2", "a.b": "3", "ab/y.md": "4", "b/c/z.yaml": "5", "images/only.png": "6", ".github/ci": "7", ".sops.yaml": "8", "run": "9"}
	ruled.Commit(all)
	ruled.Commit(files{".sourceignore": "*.md\n/b/", "a/.sourceignore": "!x.md"})
	pinned := module.Commit(files{"file": "1", "logo.png": "2"})
	gitserver.Write(t, s.fleet.Dir, all)
	s.Expect(os.Symlink("a/x.md", filepath.Join(s.fleet.Dir, "link"))).To(Succeed())
	s.Expect(os.Chmod(filepath.Join(s.fleet.Dir, "run"), 0o755)).To(Succeed())
	first := s.fleet.Commit(files{".gitmodules": "[submodule \"m\"]\npath = vendor/m\nurl = ../module.git\n"})
	s.fleet.Tag("v1.0.0")
	s.fleet.Git("update-index", "--add", "--cacheinfo", "160000,"+pinned+",vendor/m")
	s.fleet.Git("commit", "--quiet", "--message=Add")
	login := s.parse(secret("login", files{"identity": keys.Identity, "known_hosts": keys.KnownHosts}))
	login.SetNamespace(s.ns.Name)
	s.Expect(s.ns.Client.Create(t.Context(), login)).To(Succeed())
	r, url, dir := s.registry(), s.fleet.URL(), s.fleet.Clone()
	r.push("app", "v1.1.0", layer{"test/first", all}, layer{"test/second", files{"b": "2"}})

	for _, text := range []string{
		repository("plain", url, ""), repository("ruled", ruled.URL(), ""), repository("overruled", ruled.URL(), `ignore: "!y.md\nrun"`),
		repository("ignore", url, `ignore: "/*\n!/b/c"`), repository("sparse", url, "sparseCheckout: [./a, b/c]"),
		repository("submodules", url, "recurseSubmodules: true"), repository("ssh", keys.URL+"/team/fleet.git", "secretRef: {name: login}"),
		repository("include", url, "include: [{repository: {name: ruled}, fromPath: a, toPath: x/y}, {repository: {name: sparse}}]"),
		repository("tag", url, "ref: {tag: v1.0.0}"), repository("semver", url, "ref: {semver: 1.x}"), repository("name", url, "ref: {name: refs/tags/v1.0.0}"),
		repository("commit", url, "ref: {commit: '"+first+"'}"), repository("both", url, "ref: {branch: main, commit: '"+first+"'}"),
		manifest("OCIRepository", "first", "url: '"+r.url+"/app', insecure: true, ref: {semver: 1.x}"),
		manifest("OCIRepository", "second", "url: '"+r.url+"/app', insecure: true, ref: {tag: v1.1.0}, layerSelector: {mediaType: test/second}"),
	} {
		ref, want := s.publish(text)
		archive, err := os.ReadFile(filepath.Join(s.storage, want.Path))
		s.Expect(err).NotTo(HaveOccurred())
		stored := newTree()
		s.Expect(stored.untar(".", bytes.NewReader(archive))).To(Succeed())
		// This file only says where source-controller has cloned the submodule to.
		delete(stored.files, "vendor/m/.git")
		if ref.Name == "plain" {
			s.Expect(stored.digest()).To(Equal(want.Digest), "source-watcher makes its archives in the same way")
		}
		f := &Finder{Cluster: input.NewCluster(withoutStatus{s.ns.Client}).Unchanged(), Scratch: t.TempDir()}
		for _, how := range []string{"fetched", "checked out"} {
			got, err := f.walk().serve(t.Context(), ref, "")
			s.Expect(got.revision, err).To(Equal(want.Revision), "%s, %s", ref, how)
			s.Expect(got.names()).To(Equal(stored.names()), "%s, %s", ref, how)
			s.Expect(got.id()).To(Equal(stored.id()), "%s, %s", ref, how)
			s.Expect(f.UseCheckout(t.Context(), dir, ref.Namespace+"/plain")).Error().To(Succeed())
		}
	}
}

// described returns what a render depends on.
func described(c *chart.Chart) map[string]any {
	all := map[string]any{"name": c.Name(), "values": c.Values, "templates": c.Templates}
	for _, dependency := range c.Dependencies() {
		all[dependency.Name()+" "+dependency.Metadata.Version] = described(dependency)
	}
	return all
}

func TestChartsAreThoseOfTheRealSourceController(t *testing.T) {
	s := newRealSite(t)
	s.fleet.Commit(files{
		"app/Chart.yaml":  chartFile("app", "1.0.0", `dependencies: [{name: lib, version: 1.x, repository: "file://../lib", alias: twin}]`),
		"app/templates/a": "old", "app/values.yaml": "{a: default, b: default}", "prod.yaml": "a: old", "lib/Chart.yaml": chartFile("lib", "1.2.0"), "lib/values.yaml": "c: old",
	})
	source, _ := s.publish(repository("fleet", s.fleet.URL(), "interval: 1s"))
	var charts []Ref
	for name, spec := range map[string]string{
		"version": "", "revision": "reconcileStrategy: Revision", "values": "valuesFiles: [app/values.yaml, prod.yaml]",
		"both": "reconcileStrategy: Revision, valuesFiles: [prod.yaml]", "missing": "valuesFiles: [no.yaml], ignoreMissingValuesFiles: true",
	} {
		ref, _ := s.publish(manifest("HelmChart", name, fromFleet+spec))
		charts = append(charts, ref)
	}
	dir := s.fleet.Clone()
	for _, change := range []files{{"app/templates/a": "new", "prod.yaml": "a: new", "lib/values.yaml": "c: new"}, {"app/Chart.yaml": chartFile("app", "v1.1.0")}} {
		gitserver.Write(t, dir, change)
		gitserver.Git(t, dir, "commit", "--quiet", "--all", "--message=Change")
		s.Finder = &Finder{Cluster: input.NewCluster(s.ns.Client).Unchanged(), Scratch: t.TempDir()}
		s.use(dir, source.Namespace+"/fleet")
		foretold, versions := map[Ref]*chart.Chart{}, map[Ref]string{}
		for _, ref := range charts {
			found := s.find(s.helmRelease("chartRef: {kind: HelmChart, namespace: "+ref.Namespace+", name: "+ref.Name+"}", ""))
			fetched, err := found.Fetch()
			s.Expect(err).NotTo(HaveOccurred())
			foretold[ref], versions[ref] = fetched, WithBuild(fetched.Metadata.Version, found.Build)
		}

		s.fleet.Git("pull", "--quiet", "--ff-only", dir, "main")
		merged := s.stored(source, HaveSuffix(s.fleet.Git("rev-parse", "HEAD")))
		for _, ref := range charts {
			live := &sourcev1.HelmChart{}
			s.Eventually(func() (*sourcev1.HelmChart, error) {
				return live, s.ns.Client.Get(t.Context(), ref.key(), live)
			}, time.Minute, 100*time.Millisecond).Should(HaveField("Status.ObservedSourceArtifactRevision", merged.Revision))
			packaged, err := loader.Load(filepath.Join(s.storage, s.stored(ref, Equal(versions[ref])).Path))
			s.Expect(err).NotTo(HaveOccurred())
			if packaged.Values == nil {
				packaged.Values = map[string]any{}
			}
			s.Expect(described(foretold[ref])).To(Equal(described(packaged)), ref.Name)
		}
	}
}

// withoutStatus hides what source-controller has found, so that the Finder must find it too.
type withoutStatus struct{ client.Client }

func (c withoutStatus) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, options...)
	if content, ok := obj.(*kube.Object); ok {
		delete(content.Object, "status")
	}
	return err
}
