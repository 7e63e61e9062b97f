package check_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	containerregistry "github.com/google/go-containerregistry/pkg/registry"
	. "github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/registry"
	"helm.sh/helm/v3/pkg/repo"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

// server asks for a password over TLS, and notes what is fetched.
type server struct {
	*httptest.Server
	sync.Mutex
	fetched []string
}

func (s *site) serve(handler http.Handler) *server {
	v := &server{}
	v.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "flux" || password != "hunter2" {
			w.Header().Set("WWW-Authenticate", `Basic realm="charts"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		v.Lock()
		v.fetched = append(v.fetched, r.URL.Path)
		v.Unlock()
		handler.ServeHTTP(w, r)
	}))
	v.Config.ErrorLog = log.New(io.Discard, "", 0)
	v.StartTLS()
	s.t.Cleanup(v.Close)
	s.Create(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: flux, password: hunter2, ca.crt: %q}}
---
{apiVersion: v1, kind: Secret, metadata: {name: docker}, stringData: {.dockerconfigjson: '{"auths": {%q: {"auth": "Zmx1eDpodW50ZXIy"}}}'}}`,
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: v.Certificate().Raw}), v.Listener.Addr()))
	return v
}

// archives packs the chart "app" as 1.0.0 and 1.1.0, and as 2.0.0 with a blocker.
func (s *site) archives() (dir string) {
	dir = s.t.TempDir()
	for version, template := range map[string]string{"1.0.0": service, "1.1.0": service, "2.0.0": headless} {
		chart, err := loader.Load(s.chart(template))
		s.Expect(err).NotTo(HaveOccurred())
		chart.Metadata.Version = version
		s.Expect(chartutil.Save(chart, dir)).Error().To(Succeed())
	}
	return dir
}

func (s *site) repository() *server {
	dir := s.archives()
	index, err := repo.IndexDirectory(dir, "")
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(index.WriteFile(filepath.Join(dir, "index.yaml"), 0o644)).To(Succeed())
	return s.serve(http.FileServer(http.Dir(dir)))
}

const login = "secretRef: {name: login}, certSecretRef: {name: login}"

// source is named "charts", unless it is given a name.
func source(kind, spec string, name ...string) string {
	return "---\n{apiVersion: source.toolkit.fluxcd.io/v1, kind: " + kind + ", metadata: {name: " + append(name, "charts")[0] + "}, spec: {" + spec + "}}\n"
}

func fromRepository(name, version string) string {
	return fmt.Sprintf("---\n{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: %s}, "+
		"spec: {chart: {spec: {chart: app, version: %q, sourceRef: {kind: HelmRepository, name: charts}}}}}\n", name, version)
}

func TestHTTPRepository(t *testing.T) {
	s := installed(t, service)
	v := s.repository()
	charts := source("HelmRepository", "url: '"+v.URL+"', "+login)
	s.Create(source("HelmRepository", "url: '"+v.URL+"', "+login, "known"))
	s.Expect(s.run(charts+fromRepository("app", "")+fromRepository("new", "2.x")+fromRepository("newer", "2.0.0"), "check", "-f", "-")).To(
		exits(4, "/app (app 2.0.0): repairable", "/new, which is new"))
	s.Expect(v.fetched).To(HaveExactElements("/index.yaml", "/app-2.0.0.tgz"))

	s.Expect(s.run(fromRepository("app", "1.1.0"), "check", "-f", "-")).To(exits(1, "neither in the input nor in the cluster"))
	s.Create(charts)
	s.Expect(s.run(charts+fromRepository("app", "1.0.0"), "check", "-f", "-")).To(exits(0, "1 unchanged"))
	s.Expect(v.fetched).To(HaveLen(2))
	s.Expect(s.run(strings.Replace(charts, v.URL, v.URL+"/typo", 1)+fromRepository("app", "1.0.0"), "check", "-f", "-")).To(exits(1, "404"))
	s.Expect(s.run(strings.Replace(fromRepository("app", "1.0.0"), "charts", "typo", 1), "check", "-f", "-")).To(exits(1, "/typo is neither"))
	s.Expect(s.run(charts+strings.Replace(fromRepository("app", "1.0.0"), "spec: {", "spec: {values: {a: b}, ", 1), "check", "-f", "-")).To(exits(0, "1 clear"))
	s.Expect(s.run(charts+fromRepository("app", "<2"), "check", "-f", "-")).To(exits(0, "app 1.1.0"))
	s.Expect(s.run(charts+fromRepository("app", "3.0.0"), "check", "-f", "-")).To(exits(1, "no chart app of version 3.0.0"))
	s.Expect(s.run(strings.Replace(charts, "secretRef: {name: login}, ", "", 1)+fromRepository("app", ""), "check", "-f", "-")).To(exits(1, "401"))
	s.Expect(s.run(charts, "check", "app", "-f", "-", "--version", "2.0.0")).To(exits(3))
	s.Expect(s.run(source("HelmRepository", "url: 'https://flux:hunter2@"+v.Listener.Addr().String()+"'")+fromRepository("app", ""), "check", "-f", "-")).To(
		And(exits(1, "certificate"), Not(exits(1, "hunter2"))))
}

// The registry is go-containerregistry's, unless CHECK_REGISTRY is the address of another that asks for no password.
func TestOCIRegistry(t *testing.T) {
	s := installed(t, service)
	handler := containerregistry.New(containerregistry.Logger(log.New(io.Discard, "", 0)))
	if address, err := url.Parse(os.Getenv("CHECK_REGISTRY")); err == nil && address.Host != "" {
		handler = &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address); r.SetXForwarded() }}
	}
	v, dir := s.serve(handler), s.archives()
	pusher, err := registry.NewClient(registry.ClientOptHTTPClient(v.Client()), registry.ClientOptBasicAuth("flux", "hunter2"), registry.ClientOptWriter(io.Discard))
	s.Expect(err).NotTo(HaveOccurred())
	address, digests := v.Listener.Addr().String()+"/charts", map[string]string{}
	for _, version := range []string{"1.0.0", "1.1.0", "2.0.0"} {
		archive, err := os.ReadFile(filepath.Join(dir, "app-"+version+".tgz"))
		s.Expect(err).NotTo(HaveOccurred())
		pushed, err := pusher.Push(archive, address+"/app:"+version)
		s.Expect(err).NotTo(HaveOccurred())
		_, err = pusher.Push(archive, address+"/prefixed:v"+version, registry.PushOptStrictMode(false))
		s.Expect(err).NotTo(HaveOccurred())
		digests[version] = pushed.Manifest.Digest
	}

	charts := source("HelmRepository", "type: oci, url: 'oci://"+address+"', "+login)
	s.Create(charts + source("OCIRepository", "url: 'oci://"+address+"/app', interval: 1h, secretRef: {name: docker}"))
	s.Expect(s.run(charts+fromRepository("app", "2.0.0"), "check", "-f", "-")).To(exits(3))
	s.Expect(s.run(charts+fromRepository("app", "1.x"), "check", "-f", "-")).To(exits(0, "app 1.1.0"))

	hr := strings.Replace(helmRelease(""), "HelmChart, name: app", "OCIRepository, name: charts", 1)
	s.Expect(s.run(source("OCIRepository", "url: 'oci://"+address+"/prefixed', ref: {semver: 2.x}, "+login)+hr, "check", "-f", "-")).To(exits(3))
	for ref, version := range map[string]string{
		"tag: 2.0.0": "2.0.0", "semver: '*', semverFilter: '^1'": "1.1.0", "tag: 2.0.0, digest: '" + digests["1.0.0"] + "'": "1.0.0",
	} {
		artifact := source("OCIRepository", "url: 'oci://"+address+"/app', secretRef: {name: docker}, certSecretRef: {name: login}, ref: {"+ref+"}")
		s.Expect(s.only(s.run(artifact+hr, "check", "-f", "-", "-o", "json"))).To(And(
			HaveField("Error", ""), HaveField("Chart", "app "+version+"+"+digests[version][7:19])))
	}
}

func TestChartInGit(t *testing.T) {
	s, server := installed(t, service), gitserver.New(t)
	repository := server.Repository("charts")
	repository.Commit(gitserver.Files{"app/Chart.yaml": "{apiVersion: v2, name: app, version: 2.0.0}", "app/templates/all.yaml": headless})
	repository.Tag("v2")
	const chart = "---\n{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmChart, metadata: {name: git}, spec: {chart: app, interval: 1h, sourceRef: {kind: GitRepository, name: charts}}}\n"
	at := func(ref string) string {
		return source("GitRepository", "url: '"+repository.URL()+"', interval: 1h, ref: {"+ref+"}")
	}
	s.Create(chart + at("tag: v1"))
	hr := strings.Replace(helmRelease(""), "HelmChart, name: app", "HelmChart, name: git", 1)
	s.Expect(s.run(hr, "check", "-f", "-")).To(exits(0, "1 unchanged"))
	s.Expect(s.check(hr+at("tag: v2"), "app="+s.chart(service))).To(exits(0, "1 clear"))
	s.Expect(server.Fetches()).To(BeZero())
	s.Expect(s.run(hr+at("tag: v2"), "check", "-f", "-")).To(exits(3, "app 2.0.0"))
	s.Expect(s.run(hr+at("tag: v3"), "check", "-f", "-")).To(exits(1, "has no refs/tags/v3"))
	s.Expect(s.check(hr, "other="+s.chart(headless))).To(exits(1, "is for none of the releases"))
}

// BenchmarkFleet has one changed release among 100 that are not.
func BenchmarkFleet(b *testing.B) {
	s := newSite(b)
	v := s.repository()
	input := source("HelmRepository", "url: '"+v.URL+"', "+login) + fromRepository("app", "2.0.0")
	s.Create(source("HelmRepository", "url: '"+v.URL+"', "+login))
	s.Install(service)
	for i := range 100 {
		name := fmt.Sprint("r", i)
		release := s.Install(strings.Replace(service, "peers", name, 1), func(hr *helmv2.HelmRelease) { hr.Name = name }).Get()
		release.Status.History[0].ChartName = "app"
		s.Expect(s.Client.Status().Update(b.Context(), release)).To(Succeed())
		input += fromRepository(name, "1.0.0")
	}
	archive := filepath.Join(s.archives(), "app-1.0.0.tgz")
	var ours, all, theirs time.Duration
	timed := func(sum *time.Duration, run func()) {
		start := time.Now()
		run()
		*sum += time.Since(start)
	}
	for b.Loop() {
		timed(&ours, func() { s.Expect(s.run(input, "check", "-f", "-")).To(exits(3, "1 repairable, 100 unchanged")) })
		timed(&all, func() { s.Expect(s.run(input, "check", "-f", "-", "--show-render")).To(exits(0)) })
		timed(&theirs, func() {
			for range 101 {
				s.Expect(exec.CommandContext(b.Context(), "../../.tools/bin/helm3", "template", "app", archive).Run()).To(Succeed())
			}
		})
	}
	b.ReportMetric(ours.Seconds()/float64(b.N), "s/check")
	b.ReportMetric(ours.Seconds()/theirs.Seconds(), "check/helm-template")
	b.ReportMetric(all.Seconds()/theirs.Seconds(), "all-rendered/helm-template")
}
