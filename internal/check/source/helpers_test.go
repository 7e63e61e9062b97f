package source

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	watcher "github.com/fluxcd/source-watcher/api/v2/v1beta1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

type files = gitserver.Files

// site is a Git server with the repository "fleet", and a Finder for a fake cluster. All objects are in the namespace "ns".
type site struct {
	*WithT
	*Finder
	t      testing.TB
	server *gitserver.Server
	fleet  *gitserver.Repository
}

var fleet = Ref{sourcev1.GitRepositoryKind, "ns", "fleet"}

func newSite(t testing.TB) *site {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	server := gitserver.New(t)
	return &site{WithT: NewWithT(t), t: t, server: server, fleet: server.Repository("team/fleet")}
}

// cluster starts afresh with a cluster that has these objects.
func (s *site) cluster(objects ...string) *site {
	scheme, adders := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, sourcev1.AddToScheme, watcher.AddToScheme)
	s.Expect(adders.AddToScheme(scheme)).To(Succeed())
	builder := fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(testrestmapper.TestOnlyStaticRESTMapper(scheme))
	for _, text := range objects {
		builder.WithObjects(s.parse(text))
	}
	s.Finder = &Finder{Cluster: input.NewCluster(builder.Build()).Unchanged(), Scratch: s.t.TempDir()}
	return s
}

func (s *site) parse(text string) *kube.Object {
	obj := &kube.Object{}
	s.Expect(yaml.Unmarshal([]byte(text), obj)).To(Succeed(), text)
	return obj
}

// merge has the commit write these objects.
func (s *site) merge(objects ...string) {
	for _, text := range objects {
		obj := s.parse(text)
		s.Cluster.Put(input.IDOf(obj), &input.Object{Object: obj, IsFile: true})
	}
}

func (s *site) use(dir, named string) []Ref {
	s.t.Helper()
	refs, err := s.UseCheckout(s.t.Context(), dir, named)
	s.Expect(err).NotTo(HaveOccurred())
	return refs
}

// contents reads an artifact.
func contents(a *Artifact, err error) (files, error) {
	if err != nil {
		return nil, err
	}
	all := files{}
	return all, fs.WalkDir(os.DirFS(a.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(a.Dir, name))
		all[name] = string(data)
		return err
	})
}

func (s *site) after(ref Ref) (files, error) { return contents(s.Artifact(s.t.Context(), ref)) }

func (s *site) expectFailure(ref Ref, parts ...string) {
	s.t.Helper()
	_, err := s.after(ref)
	s.Expect(err).To(says(append(parts, ref.String())...))
}

func says(parts ...string) OmegaMatcher {
	var all []OmegaMatcher
	for _, part := range parts {
		all = append(all, ContainSubstring(part))
	}
	return MatchError(And(all...))
}

// manifest returns a source, with an artifact if it is given a revision.
func manifest(kind, name, spec string, revision ...string) string {
	var status string
	if len(revision) > 0 {
		status = fmt.Sprintf("artifact: {revision: %q}", revision[0])
	}
	return fmt.Sprintf("{apiVersion: source.toolkit.fluxcd.io/v1, kind: %s, metadata: {name: %s, namespace: ns, generation: 1}, spec: {%s}, status: {%s}}", kind, name, spec, status)
}

// repository follows main, unless the spec has a reference.
func repository(name, url, spec string, commit ...string) string {
	if !strings.Contains(spec, "ref: {") {
		spec = "ref: {branch: main}, " + spec
	}
	if len(commit) > 0 {
		commit = []string{"main@sha1:" + commit[0]}
	}
	return manifest(sourcev1.GitRepositoryKind, name, fmt.Sprintf("url: %q, %s", url, spec), commit...)
}

func secret(name string, data files) string {
	obj := corev1.Secret{Data: map[string][]byte{}}
	obj.APIVersion, obj.Kind, obj.Namespace, obj.Name = "v1", "Secret", "ns", name
	for key, value := range data {
		obj.Data[key] = []byte(value)
	}
	text, _ := yaml.Marshal(obj)
	return string(text)
}

// helmRelease returns the release "app", which has the chart "app" in a version.
func (s *site) helmRelease(spec, version string) *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{}
	s.Expect(yaml.UnmarshalStrict([]byte("{metadata: {name: app, namespace: ns}, spec: {interval: 1h, "+spec+"}}"), hr)).To(Succeed())
	hr.Status.History = helmv2.Snapshots{{ChartName: "app", ChartVersion: version}}
	return hr
}

func (s *site) find(hr *helmv2.HelmRelease) *Chart {
	s.t.Helper()
	found, err := s.Find(s.t.Context(), hr, Override{})
	s.Expect(err).NotTo(HaveOccurred())
	return found
}
