// Package gitserver serves Git repositories on loopback for tests. The server is Git's own http-backend, so
// source-controller can fetch from it too.
package gitserver

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// Server holds repositories until its test ends.
type Server struct {
	// URL is the address below which the repositories are. A test that serves the handler elsewhere may change it.
	URL     string
	t       testing.TB
	root    string
	backend *cgi.Handler
	fetches atomic.Int64
}

// New starts a server that speaks plain HTTP and asks for no password. For anything else, wrap it as a handler.
func New(t testing.TB) *Server {
	t.Helper()
	program, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{t: t, root: t.TempDir()}
	s.backend = &cgi.Handler{
		Path: program, Args: []string{"http-backend"}, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0),
		Env: append([]string{"GIT_PROJECT_ROOT=" + s.root, "GIT_HTTP_EXPORT_ALL=1"}, environment...),
	}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// ServeHTTP answers a Git client.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost {
		s.fetches.Add(1)
	}
	// CGI takes no chunked request.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	s.backend.ServeHTTP(w, r)
}

// Fetches counts the requests for objects so far. It leaves out those that only list references.
func (s *Server) Fetches() int { return int(s.fetches.Load()) }

// Files maps paths to their contents.
type Files map[string]string

// Repository is served as soon as it is changed. It starts on the branch main.
type Repository struct {
	// Dir is the server's own working copy.
	Dir    string
	name   string
	server *Server
}

// Repository makes an empty repository.
func (s *Server) Repository(name string) *Repository {
	s.t.Helper()
	r := &Repository{Dir: filepath.Join(s.root, name+".git"), name: name, server: s}
	Git(s.t, s.root, "init", "--quiet", "--template=", "--initial-branch=main", r.Dir)
	// GitHub and GitLab also hand out a commit by its hash.
	r.Git("config", "uploadpack.allowAnySHA1InWant", "true")
	return r
}

// URL is where the repository is cloned from.
func (r *Repository) URL() string { return r.server.URL + "/" + r.name + ".git" }

// Commit writes and removes files on the current branch, and returns the new commit's hash. Other files stay.
func (r *Repository) Commit(files Files, remove ...string) string {
	r.server.t.Helper()
	for _, name := range remove {
		if err := os.RemoveAll(filepath.Join(r.Dir, name)); err != nil {
			r.server.t.Fatal(err)
		}
	}
	Write(r.server.t, r.Dir, files)
	r.Git("add", "--all", "--force")
	r.Git("commit", "--quiet", "--allow-empty", "--message=Change")
	return r.Git("rev-parse", "HEAD")
}

// Replace commits exactly these files, and returns the new commit's hash.
func (r *Repository) Replace(files Files) string {
	r.server.t.Helper()
	r.Git("rm", "-r", "--quiet", "--ignore-unmatch", ".")
	return r.Commit(files)
}

// Tag gives the last commit an annotated tag.
func (r *Repository) Tag(name string) {
	r.server.t.Helper()
	r.Git("tag", "--force", "--annotate", "--message="+name, name)
}

// Clone returns a new working copy whose origin is the repository. The flags are those of git clone.
func (r *Repository) Clone(flags ...string) string {
	r.server.t.Helper()
	dir := r.server.t.TempDir()
	// Cloning from the disk keeps Fetches for the program under test.
	r.Git(append(append([]string{"clone", "--quiet", "--template="}, flags...), "file://"+r.Dir, dir)...)
	Git(r.server.t, dir, "remote", "set-url", "origin", r.URL())
	return dir
}

// Git runs git in the server's working copy.
func (r *Repository) Git(args ...string) string {
	r.server.t.Helper()
	return Git(r.server.t, r.Dir, args...)
}

// environment keeps the settings of the user and of the machine away from git.
var environment = []string{
	"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.invalid", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.invalid",
}

// Git runs git in a folder, and returns what it prints.
func Git(t testing.TB, dir string, args ...string) string {
	t.Helper()
	var problems strings.Builder
	command := exec.Command("git", args...)
	command.Dir, command.Stderr, command.Env = dir, &problems, append([]string{"PATH=" + os.Getenv("PATH")}, environment...)
	out, err := command.Output()
	if err != nil {
		t.Fatalf("git %s: %v: %s", strings.Join(args, " "), err, &problems)
	}
	return strings.TrimSpace(string(out))
}

// Write writes files below a folder, such as a clone.
func Write(t testing.TB, dir string, files Files) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
