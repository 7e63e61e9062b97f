package source

import (
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

func TestGitReferences(t *testing.T) {
	s, commits := newSite(t), map[string]string{}
	for _, name := range []string{"v1.0.0", "untagged", "1.2.0", "v2.0.0", "head"} {
		if commits[name] = s.fleet.Commit(files{"name": name}); strings.Contains(name, ".") {
			s.fleet.Tag(name)
		}
	}
	s.fleet.Git("branch", "next")
	s.fleet.Git("update-ref", "refs/pull/1/head", commits["v2.0.0"])
	s.cluster(repository("fleet", s.fleet.URL(), "", commits["untagged"]))
	s.Expect(s.after(fleet)).To(Equal(files{"name": "untagged"}), "an unchanged source keeps the cluster's revision")
	for ref, want := range map[string][2]string{
		"tag: v1.0.0, branch: main": {"v1.0.0@", "v1.0.0"}, "semver: 1.x": {"1.2.0@", "1.2.0"}, "name: refs/heads/main": {"main@", "untagged"},
		"branch: next":                        {"next@", "head"},
		"name: refs/pull/1/head, tag: v1.0.0": {"refs/pull/1/head@", "v2.0.0"}, "commit: '" + commits["untagged"] + "', tag: v1.0.0": {"", "untagged"},
	} {
		s.merge(repository("fleet", s.fleet.URL(), "ref: {"+ref+"}"))
		s.Expect(s.Moves(t.Context(), fleet)).To(Equal(ref != "name: refs/heads/main"), ref)
		s.Expect(s.after(fleet)).To(Equal(files{"name": want[1]}), ref)
		s.Expect(s.Artifact(t.Context(), fleet)).To(HaveField("Revision", want[0]+"sha1:"+commits[want[1]]), ref)
	}
	s.Expect(s.server.Fetches()).To(Equal(len(commits)))
	for ref, problem := range map[string]string{
		"": "has no refs/heads/master", "semver: 3.x": "no tag matches 3.x", "commit: abc": "not the whole hash", "commit: " + strings.Repeat("a", 40): "fetching the commit aaaa",
	} {
		s.merge(repository("fleet", s.fleet.URL(), "ref: {"+ref+"}"))
		s.expectFailure(fleet, problem)
	}
	for _, url := range []string{"file://" + s.fleet.Dir, s.fleet.Dir, "https"} {
		s.merge(repository("fleet", url, ""))
		s.expectFailure(fleet, "does not begin with https://")
	}

	s.fleet.Git("config", "uploadpack.allowAnySHA1InWant", "false")
	s.cluster(repository("fleet", s.fleet.URL(), "", commits["untagged"]))
	s.Expect(s.after(fleet)).To(Equal(files{"name": "untagged"}), "from a server that hands out only what it lists")
}

// guarded serves over TLS to one password or token, and counts the requests that bring any.
func (s *site) guarded(handler http.Handler) (url, authority string, logins *atomic.Int64) {
	logins = &atomic.Int64{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			logins.Add(1)
		}
		if _, password, _ := r.BasicAuth(); password != "hunter2" && r.Header.Get("Authorization") != "Bearer hunter2" {
			http.Error(w, "who is it?", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	s.t.Cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})), logins
}

func TestGitPasswordGoesOnlyWhereTheClusterSendsIt(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{"a": "1"})
	const path, login = "/team/fleet.git", "secretRef: {name: login}"
	theirs, _, leaks := s.guarded(s.server)
	ours, authority, _ := s.guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rest, moved := strings.CutPrefix(r.URL.RequestURI(), "/moved"); moved {
			http.Redirect(w, r, theirs+rest, http.StatusFound)
		} else {
			s.server.ServeHTTP(w, r)
		}
	}))
	for _, data := range []files{{"username": "flux", "password": "hunter2", "ca.crt": authority}, {"bearerToken": "hunter2", "caFile": authority}} {
		s.cluster(secret("login", data), repository("known", ours+"/other", login))
		s.merge(repository("fleet", ours+path, login))
		s.Expect(s.after(fleet)).To(Equal(files{"a": "1"}))
		s.merge(repository("fleet", ours+"/moved"+path, login))
		s.expectFailure(fleet, "authentication required")
		s.merge(repository("fleet", theirs+path, login))
		s.expectFailure(fleet, "Secret ns/login were not sent")
		s.merge(secret("login", data))
		s.expectFailure(fleet, "Secret ns/login were not sent")
	}
	built := s.parse(secret("copy", files{"username": "flux", "password": "hunter2", "ca.crt": authority}))
	s.Cluster.Put(input.IDOf(built), &input.Object{Object: built})
	s.merge(repository("fleet", theirs+path, "secretRef: {name: copy}"))
	s.expectFailure(fleet, "Secret ns/copy were not sent")
	s.merge(repository("fleet", ours+path, "secretRef: {name: copy}"))
	s.Expect(s.after(fleet)).To(HaveKey("a"))
	s.Expect(leaks.Load()).To(BeZero())

	s.merge(repository("fleet", strings.Replace(ours, "://", "://hunter2@", 1)+path, ""))
	s.Expect(s.after(fleet)).Error().To(And(says("certificate"), Not(says("hunter2"))))
}

func TestSSHKeyGoesOnlyWhereTheClusterSendsIt(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{"a": "1"})
	const path, login = "/team/fleet.git", "secretRef: {name: login}"
	ours, theirs := s.server.SSH(), s.server.SSH()
	key := func(knownHosts string) string {
		return secret("login", files{"identity": ours.Identity, "known_hosts": knownHosts})
	}
	s.cluster(key(ours.KnownHosts+"\n"+theirs.KnownHosts), repository("fleet", ours.URL+path, login))
	s.Expect(s.after(fleet)).To(Equal(files{"a": "1"}))
	s.merge(repository("fleet", theirs.URL+path, login), key(theirs.KnownHosts))
	s.expectFailure(fleet, "Secret ns/login were not sent")
	s.merge(repository("fleet", theirs.URL+path, ""))
	s.expectFailure(fleet, "SSH needs a Secret")
	s.Expect(theirs.Connections()).To(BeZero())

	s.cluster(key(theirs.KnownHosts), repository("fleet", ours.URL+path, login))
	s.merge(key(ours.KnownHosts))
	s.expectFailure(fleet, "knownhosts: key is unknown")
}

func TestServerThatDoesNotAnswerIsWaitedForOnce(t *testing.T) {
	s := newSite(t)
	// The kernel accepts connections for a listener that nobody serves.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Expect(err).NotTo(HaveOccurred())
	defer func() { _ = listener.Close() }()
	host, keys := listener.Addr().String(), s.server.SSH()
	s.cluster().merge(secret("login", files{"identity": keys.Identity, "known_hosts": keys.KnownHosts}))
	fails := func(path string) {
		for _, scheme := range []string{"http://", "ssh://"} {
			s.merge(repository("fleet", scheme+host+path, "timeout: 200ms, secretRef: {name: login}"))
			s.expectFailure(fleet, host+" did not answer within 200ms")
		}
		s.merge(manifest("OCIRepository", "fleet", "url: 'oci://"+host+path+"', timeout: 200ms"))
		s.expectFailure(Ref{"OCIRepository", "ns", "fleet"}, host+" did not answer within 200ms")
	}
	fails("/first")
	// Another attempt would now be refused, and fail in other words.
	s.Expect(listener.Close()).To(Succeed())
	fails("/second")
}
