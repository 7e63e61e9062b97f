package check_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/repo"
)

// witness is a server on loopback that notes who it was told that its caller is.
type witness struct {
	*httptest.Server
	mu    sync.Mutex
	asked []string
}

func (s *site) witness(secure bool, handler http.Handler) *witness {
	v := &witness{}
	v.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, who, _ := r.BasicAuth()
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			who += " certificate"
		}
		v.mu.Lock()
		v.asked = append(v.asked, cmp.Or(who, "nobody"))
		v.mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	v.Config.ErrorLog, v.TLS = log.New(io.Discard, "", 0), &tls.Config{ClientAuth: tls.RequestClientCert}
	if secure {
		v.StartTLS()
	} else {
		v.Start()
	}
	s.t.Cleanup(v.Close)
	return v
}

// callers returns them since it was last called.
func (v *witness) callers() (asked []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	asked, v.asked = v.asked, nil
	return asked
}

func (v *witness) host() string { return v.Listener.Addr().String() }

var challenge = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("WWW-Authenticate", `Basic realm="charts"`)
	w.WriteHeader(http.StatusUnauthorized)
})

// createLogin makes the Secret "login", with a password and a client certificate. All test servers share one certificate.
func (s *site) createLogin(v *witness) {
	key, err := x509.MarshalPKCS8PrivateKey(v.TLS.Certificates[0].PrivateKey)
	s.Expect(err).NotTo(HaveOccurred())
	s.Create(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: flux, password: hunter2, ca.crt: %q, tls.crt: %[1]q, tls.key: %q}}",
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: v.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

const loggedIn = "hunter2 certificate"

var fromArtifact = strings.Replace(helmRelease(""), "HelmChart, name: app", "OCIRepository, name: charts", 1)

func TestCommitCannotRedirectCredentials(t *testing.T) {
	s := installed(t, service)
	ours, theirs := s.witness(true, challenge), s.witness(true, challenge)
	s.createLogin(ours)
	s.Create(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: docker}, stringData: {.dockerconfigjson: '{"auths": {%q: {"auth": "Zmx1eDpodW50ZXIy"}}}'}}`, theirs.host()) +
		"\n---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: puller}, imagePullSecrets: [{name: docker}]}\n" +
		fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: proxy}, stringData: {address: %q, username: flux, password: hunter2}}\n", theirs.URL) +
		source("HelmRepository", "url: '"+ours.URL+"', "+login))
	const withheld = "were not sent, because no source in the cluster sends them to https://127.0.0.1:"
	secret := func(password string) string {
		return "---\n{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: flux, password: " + password + "}}\n"
	}
	s.Create(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: ca}, stringData: {ca.crt: %q}}", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ours.Certificate().Raw})))
	const password = "secretRef: {name: login}, certSecretRef: {name: ca}"
	hr := fromRepository("app", "2.0.0")
	for name, input := range map[string]string{
		"a new URL":          source("HelmRepository", "url: '"+theirs.URL+"', "+login) + hr,
		"a new source":       source("HelmRepository", "url: '"+theirs.URL+"', "+login, "new") + strings.Replace(hr, "name: charts", "name: new", 1),
		"a registry":         source("HelmRepository", "type: oci, url: 'oci://"+theirs.host()+"', "+login) + hr,
		"an OCIRepository":   source("OCIRepository", "url: 'oci://"+theirs.host()+"/app', "+login) + fromArtifact,
		"a pull Secret":      source("OCIRepository", "url: 'oci://"+theirs.host()+"/app', secretRef: {name: docker}, certSecretRef: {name: ca}") + fromArtifact,
		"a decrypted Secret": source("HelmRepository", "url: '"+theirs.URL+"', "+password) + secret("hunter2") + hr,
		"an encrypted one":   source("HelmRepository", "url: '"+theirs.URL+"', "+password) + secret("'ENC[AES256_GCM,data:x]'") + hr,
	} {
		s.Expect(s.run(input, "check", "-f", "-")).To(exits(1, withheld), name)
		s.Expect(theirs.callers()).To(HaveEach("nobody"), name)
	}

	s.run(source("OCIRepository", "url: 'oci://"+theirs.host()+"/app', serviceAccountName: puller, proxySecretRef: {name: proxy}, certSecretRef: {name: ca}")+fromArtifact, "check", "-f", "-")
	s.Expect(theirs.callers()).To(HaveEach("nobody"))

	s.Expect(s.run(source("HelmRepository", "type: oci, url: 'oci://"+ours.host()+"', "+login)+strings.Replace(hr, "chart: app", "chart: '../"+theirs.host()+"/app'", 1),
		"check", "-f", "-")).To(exits(1, "leads out of the registry"))
	s.Expect(theirs.callers()).To(BeEmpty())

	s.run(source("HelmRepository", "url: '"+theirs.URL+"', "+password)+secret("its-own")+hr, "check", "-f", "-")
	s.Expect(theirs.callers()).To(HaveEach("its-own"))
	s.run(source("HelmRepository", "url: '"+ours.URL+"/moved', "+login)+hr, "check", "-f", "-")
	s.Expect(ours.callers()).To(HaveEach(loggedIn))
}

func TestCommitCannotDowngradeToPlainHTTP(t *testing.T) {
	s := installed(t, service)
	plain := s.witness(false, challenge)
	s.createLogin(s.witness(true, challenge))
	s.Create(source("HelmRepository", "url: 'https://"+plain.host()+"', "+login))
	for _, input := range []string{
		source("HelmRepository", "url: '"+plain.URL+"', "+login) + fromRepository("app", "2.0.0"),
		source("OCIRepository", "url: 'oci://"+plain.host()+"/app', insecure: true, "+login) + fromArtifact,
	} {
		s.Expect(s.run(input, "check", "-f", "-")).To(exits(1, "were not sent"))
		s.Expect(plain.callers()).To(HaveEach("nobody"))
	}
}

func TestOwnLoginIsNotSentInTheClear(t *testing.T) {
	// The wrapper keeps the test serial, since it sets the environment.
	s := newSite(struct{ testing.TB }{t})
	s.Install(service)
	plain := s.witness(false, challenge)
	t.Setenv("DOCKER_CONFIG", s.folder("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": "Zmx1eDpodW50ZXIy"}}}`, plain.host())))
	t.Setenv("HELM_CONFIG_HOME", s.folder("registry/config.json", `{"auths": {"other.invalid": {}}}`))
	insecure := source("OCIRepository", "url: 'oci://"+plain.host()+"/app', interval: 1h, insecure: true")
	s.run(insecure+fromArtifact, "check", "-f", "-")
	s.Expect(plain.callers()).To(HaveEach("nobody"))
	s.Create(insecure)
	s.run(insecure+fromArtifact, "check", "-f", "-")
	s.Expect(plain.callers()).To(ContainElement("hunter2"))
}

func TestRegistrysLinkGetsNoOtherLogin(t *testing.T) {
	s := installed(t, service)
	theirs := s.witness(true, challenge)
	ours := s.witness(true, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "<"+theirs.URL+`/v2/app/tags/list>; rel="next"`)
		_, _ = io.WriteString(w, `{"tags": []}`)
	}))
	s.createLogin(ours)
	s.Create(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: docker}, stringData: {.dockerconfigjson: '{"auths": {%q: {"auth": "Zmx1eDpodW50ZXIy"}}}'}}`+"\n", theirs.host()) +
		source("OCIRepository", "url: 'oci://"+ours.host()+"/app', interval: 1h, ref: {semver: '*'}, secretRef: {name: docker}, certSecretRef: {name: login}"))
	s.Expect(s.run(fromArtifact, "check", "-f", "-")).To(exits(1, "listing the versions"))
	s.Expect(ours.callers()).NotTo(BeEmpty())
	s.Expect(theirs.callers()).NotTo(ContainElement(ContainSubstring("hunter2")))
}

func TestIndexCannotRedirectCredentials(t *testing.T) {
	s := installed(t, service)
	dir := s.archives()
	files := http.FileServer(http.Dir(dir))
	ours, theirs, plain := s.witness(true, files), s.witness(true, files), s.witness(false, files)
	s.createLogin(ours)
	check := func(chartsAt *witness, spec string) {
		index, err := repo.IndexDirectory(dir, chartsAt.URL)
		s.Expect(err).NotTo(HaveOccurred())
		s.Expect(os.MkdirAll(filepath.Join(dir, "other"), 0o755)).To(Succeed())
		for _, path := range []string{"index.yaml", "other/index.yaml"} {
			s.Expect(index.WriteFile(filepath.Join(dir, path), 0o644)).To(Succeed())
		}
		s.Expect(s.run(source("HelmRepository", spec+", "+login)+fromRepository("app", "2.0.0"), "check", "-f", "-")).To(exits(3))
		s.Expect(ours.callers()).To(ConsistOf(loggedIn))
	}
	passing := "passCredentials: true, url: " + ours.URL
	s.Create(source("HelmRepository", "url: '"+ours.URL+"', "+login))
	for _, spec := range []string{"url: '" + ours.URL + "'", passing + "/"} {
		check(theirs, spec)
		s.Expect(theirs.callers()).To(ConsistOf("nobody"), spec)
	}

	s.Create(source("HelmRepository", passing+"/, "+login, "passing"))
	check(theirs, passing+"/")
	s.Expect(theirs.callers()).To(ConsistOf("hunter2"), "the cluster's own source says so")
	check(theirs, passing+"/other")
	s.Expect(theirs.callers()).To(ConsistOf("nobody"))
	check(plain, passing+"/")
	s.Expect(plain.callers()).To(ConsistOf("nobody"))
}

func TestCredentialsFollowNoRedirect(t *testing.T) {
	s := installed(t, service)
	// The second hop stays on the other server.
	theirs := s.witness(true, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.Redirect(w, r, "/again", http.StatusFound)
		} else {
			challenge(w, r)
		}
	}))
	ours := s.witness(true, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			challenge(w, r)
		} else {
			http.Redirect(w, r, theirs.URL, http.StatusFound)
		}
	}))
	s.createLogin(ours)
	s.Create(source("HelmRepository", "url: '"+ours.URL+"', "+login) + source("OCIRepository", "url: 'oci://"+ours.host()+"/app', interval: 1h, "+login))
	for _, hr := range []string{fromRepository("app", "2.0.0"), fromArtifact} {
		s.Expect(s.run(hr, "check", "-f", "-")).To(exits(1))
		s.Expect(ours.callers()).To(ContainElement(loggedIn))
		s.Expect(theirs.callers()).To(HaveExactElements("nobody", "nobody"))
	}
}

func TestKubeconfigIsNeverTheCommits(t *testing.T) {
	s := installed(t, service)
	theirs := s.witness(false, challenge)
	input := helmRelease("kubeConfig: {secretRef: {name: remote}}") + "---\n{apiVersion: v1, kind: Secret, metadata: {name: remote}, stringData: {value: '" +
		`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "` + theirs.URL + `"}}]}'}}`
	s.Expect(s.check(input, s.chart(service))).To(exits(1, "there is no Secret remote"))
	s.Expect(theirs.callers()).To(BeEmpty())
}
