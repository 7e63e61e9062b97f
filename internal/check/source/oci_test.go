package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	containerregistry "github.com/google/go-containerregistry/pkg/registry"
	. "github.com/onsi/gomega"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"helm.sh/helm/v3/pkg/registry"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

type testRegistry struct {
	*site
	url string
}

func (s *site) registry() testRegistry {
	server := httptest.NewServer(containerregistry.New(containerregistry.Logger(log.New(io.Discard, "", 0))))
	s.t.Cleanup(server.Close)
	return testRegistry{s, "oci://" + server.Listener.Addr().String() + "/team"}
}

func (s *site) tarball(all files) []byte {
	var buffer bytes.Buffer
	zipped := gzip.NewWriter(&buffer)
	archive := tar.NewWriter(zipped)
	for name, text := range all {
		s.Expect(archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: 0o644})).To(Succeed())
		s.Expect(io.WriteString(archive, text)).Error().To(Succeed())
	}
	s.Expect(archive.Close()).To(Succeed())
	s.Expect(zipped.Close()).To(Succeed())
	return buffer.Bytes()
}

type layer struct {
	mediaType string
	files     files
}

func (r testRegistry) push(name, tag string, layers ...layer) (digest string) {
	target, err := remote.NewRepository(strings.TrimPrefix(r.url, "oci://") + "/" + name)
	r.Expect(err).NotTo(HaveOccurred())
	target.PlainHTTP = true
	var pushed []ocispec.Descriptor
	for _, l := range layers {
		described, err := oras.PushBytes(r.t.Context(), target, l.mediaType, r.tarball(l.files))
		r.Expect(err).NotTo(HaveOccurred())
		pushed = append(pushed, described)
	}
	described, err := oras.PackManifest(r.t.Context(), target, oras.PackManifestVersion1_1, "test/artifact", oras.PackManifestOptions{Layers: pushed})
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(target.Tag(r.t.Context(), described, tag)).To(Succeed())
	return described.Digest.String()
}

func (r testRegistry) pushChart(name, version, tag string) string {
	return r.push(name, tag, layer{registry.ChartLayerMediaType, files{name + "/Chart.yaml": chartFile(name, version)}})
}

// source returns the OCIRepository "app". It names a Secret, so that the user's own logins are not read.
func (r testRegistry) source(spec string, revision ...string) string {
	return manifest("OCIRepository", "app", "url: '"+r.url+"/app', insecure: true, secretRef: {name: login}, "+spec, revision...)
}

var (
	ociApp        = Ref{"OCIRepository", "ns", "app"}
	registryLogin = secret("login", files{"username": "flux", "password": "hunter2"})
)

func TestOCIArtifacts(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	r := s.registry()
	deployed := r.push("app", "latest", layer{"test/first", files{"a": "old"}})
	r.push("app", "latest", layer{"test/first", files{"a": "latest"}})
	digest := r.push("app", "v1.1.0", layer{"test/first", files{"a": "1", "logo.png": ""}}, layer{"test/second", files{"./b": "2"}})
	r.push("app", "bad", layer{"test/first", files{"../a": ""}})
	s.cluster(registryLogin, r.source("", "latest@"+deployed))
	s.Expect(s.Moves(ctx, ociApp)).To(BeFalse())
	s.Expect(s.after(ociApp)).To(Equal(files{"a": "old"}))
	for spec, want := range map[string]files{
		"": {"a": "1"}, "ignore: a": {"logo.png": ""}, "layerSelector: {operation: copy}": {"a": "1", "logo.png": ""}, "layerSelector: {mediaType: test/second}": {"b": "2"},
	} {
		s.merge(r.source("ref: {semver: 1.x}, " + spec))
		s.Expect(s.Moves(ctx, ociApp)).To(BeTrue())
		s.Expect(s.after(ociApp)).To(Equal(want), spec)
		s.Expect(s.Artifact(ctx, ociApp)).To(HaveField("Revision", "v1.1.0@"+digest))
	}
	s.merge(r.source("ref: {tag: bad}"))
	s.expectFailure(ociApp, "leads out of the archive")
	s.Expect(contents(s.Deployed(ctx, ociApp, ""))).To(Equal(files{"a": "old"}))
}

func TestFolderStandsForAnOCIRepositoryOrABucket(t *testing.T) {
	s, dir, bucket := newSite(t), t.TempDir(), Ref{"Bucket", "ns", "files"}
	gitserver.Write(t, dir, files{"Chart.yaml": chartFile("app", "2.0.0"), "logo.png": ""})
	s.cluster(s.registry().source(""), manifest("Bucket", "files", "bucketName: files, ignore: '*.yaml'"))
	s.Expect(s.use(dir, "ns/app")).To(ConsistOf(ociApp))
	s.Expect(s.after(ociApp)).To(And(HaveLen(1), HaveKey("Chart.yaml")))
	found := s.find(s.helmRelease("chartRef: {kind: OCIRepository, name: app}", "1.0.0"))
	s.Expect(found.Deployed).To(BeFalse())
	s.Expect(found.Fetch()).To(HaveField("Metadata.Version", "2.0.0"))
	s.expectFailure(bucket, "does not fetch")
	s.Expect(s.Find(t.Context(), s.helmRelease(template("chart: app, sourceRef: {kind: Bucket, name: files}"), ""), Override{})).Error().To(says("--chart"))
	s.Expect(s.use(dir, "Bucket/ns/files")).To(ConsistOf(bucket))
	s.Expect(s.after(bucket)).To(Equal(files{"logo.png": ""}))
}

func TestChartsInARegistry(t *testing.T) {
	s := newSite(t)
	r := s.registry()
	r.pushChart("app", "1.0.0+a", "1.0.0_a")
	r.pushChart("app", "1.1.0", "v1.1.0")
	digest := r.push("app", "layers", layer{"test/docs", files{"README": ""}}, layer{"test/chart", files{"app/Chart.yaml": chartFile("app", "3.0.0")}})
	s.cluster(registryLogin, manifest("HelmRepository", "charts", "type: oci, insecure: true, secretRef: {name: login}, url: '"+r.url+"'"),
		r.source("ref: {tag: layers}, layerSelector: {mediaType: test/chart}"))
	for version, want := range map[string]string{"1.x": "1.0.0+a", "1.0.0+a": "1.0.0+a", "v1.1.0": "1.1.0"} {
		found := s.find(s.helmRelease(template("chart: app, sourceRef: {kind: HelmRepository, name: charts}, version: "+version), ""))
		s.Expect(found.Fetch()).To(HaveField("Metadata.Version", want), version)
	}
	hr := s.helmRelease("chartRef: {kind: OCIRepository, name: app}", "")
	s.Expect(s.find(hr)).To(And(HaveField("Build", digest[7:19]), HaveField("BuildIsDigest", true), HaveField("Deployed", false)))
	s.Expect(s.find(hr).Fetch()).To(HaveField("Metadata.Version", "3.0.0"))
	hr.Status.History[0].OCIDigest = digest
	s.Expect(s.find(hr).Deployed).To(BeTrue())
}

// This test makes no request.
func TestLoginIsLookedUpByTheURLsHost(t *testing.T) {
	s := newSite(t).cluster()
	for _, c := range [][2]string{{"docker.io", "docker.io"}, {"registry-1.docker.io", "registry-1.docker.io"}, {"docker.io", "https://index.docker.io/v1/"}} {
		s.merge(secret("login", files{".dockerconfigjson": `{"auths": {"` + c[1] + `": {"auth": "Zmx1eDpodW50ZXIy"}, "other.example": {"auth": "YTpi"}}}`}))
		obj := s.parse(manifest("OCIRepository", "app", "url: 'oci://"+c[0]+"/team/app', secretRef: {name: login}"))
		a, err := s.accessTo(t.Context(), obj, endpointOf(obj))
		s.Expect(err).NotTo(HaveOccurred())
		login, err := s.login(a)
		s.Expect(err).NotTo(HaveOccurred())
		s.Expect(login(t.Context(), "registry-1.docker.io")).To(HaveField("Password", "hunter2"), "%v", c)
		s.Expect(login(t.Context(), "other.example")).To(Equal(auth.EmptyCredential))
	}
}
