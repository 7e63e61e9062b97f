package source

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

func TestSpellingsOfOneRepository(t *testing.T) {
	g, groups := NewWithT(t), [][]string{
		{"https://git.example/team/fleet", "https://ci:token@GIT.example:443/team/fleet.git/", "git@git.example:team/fleet.git", "ssh://git@git.example:2222/Team/fleet", "ssh://git@ssh.git.example/team/fleet", "https://git.example/scm/team/fleet.git"},
		{"https://git.example/team/fleet2"},
		{"https://git.example/fork/fleet"},
		{"https://other.example/team/fleet"},
		{"http://localhost:1000/fleet"},
		{"http://localhost:2000/fleet"},
		{"git@ssh.dev.azure.com:v3/org/team/fleet", "https://org@dev.azure.com/org/team/_git/fleet"},
	}
	for i, group := range groups {
		for j, others := range groups {
			for _, a := range group {
				for _, b := range others {
					g.Expect(sameRepository(a, b)).To(Equal(i == j), "%s and %s", a, b)
				}
			}
		}
	}
}

func TestCheckoutFindsItsSources(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	s.fleet.Commit(files{"a": "1"})
	dir, url := s.fleet.Clone(), s.fleet.URL()
	gitserver.Git(t, dir, "remote", "set-url", "origin", strings.Replace(url, "://", "://hunter2@", 1))
	main, twin := repository("fleet", url, ""), repository("twin", "ssh://git@127.0.0.1/team/fleet", "ref: {name: refs/heads/main}")
	pinned, staging := repository("pinned", url, "ref: {tag: v1}"), repository("staging", url, "ref: {branch: staging}")
	other := repository("other", s.server.URL+"/other", "")

	s.Expect(s.cluster(main, twin, pinned, other).use(dir, "")).To(ConsistOf(fleet, HaveField("Name", "twin")))
	for name, moves := range map[string]bool{"fleet": true, "twin": true, "pinned": false, "other": false} {
		s.Expect(s.Moves(ctx, Ref{fleet.Kind, "ns", name})).To(Equal(moves), name)
	}
	s.Expect(s.AsDeployed().Moves(ctx, fleet)).To(BeFalse())
	s.Expect(s.cluster(main, twin, staging).UseCheckout(ctx, dir, "")).Error().To(says("ns/fleet (refs/heads/main)", "ns/staging", "--source"))
	s.Expect(s.use(dir, "ns/fleet")).To(HaveLen(2))
	s.Expect(s.use(dir, "gitrepository/ns/staging")).To(ConsistOf(HaveField("Name", "staging")))
	s.Expect(s.cluster(pinned).UseCheckout(ctx, dir, "")).Error().To(says("ns/pinned (refs/tags/v1)", "--source"))
	s.Expect(s.use(dir, "ns/pinned")).To(HaveLen(1))
	s.Expect(s.cluster(other).UseCheckout(ctx, dir, "")).Error().To(And(says(url, "--source"), Not(says("hunter2"))))
	s.Expect(s.UseCheckout(ctx, dir, "ns/none")).Error().To(says("has no GitRepository or OCIRepository or Bucket named ns/none"))
	s.Expect(s.UseCheckout(ctx, dir, "other")).Error().To(says("[KIND/]NAMESPACE/NAME"))
	s.Expect(s.UseCheckout(ctx, t.TempDir(), "")).Error().To(says("is not in a Git repository"))
}

func TestCheckoutIsWhatTheUserWouldCommit(t *testing.T) {
	s := newSite(t)
	deployed := s.fleet.Commit(files{
		".gitignore": "*.log\nbuild/\n", ".gitattributes": "crlf eol=crlf\n", "crlf": "a\n", "tracked.log": "1", "build/tracked": "1",
		"edited": "1", "deleted": "1", "untracked-now.log": "1", "sub/same": "1", "linked/file": "1",
	})
	dir, outside := s.fleet.Clone(), t.TempDir()
	// Git trusts what it knows of a file only once its index is newer than the file.
	s.Expect(os.Chtimes(filepath.Join(dir, ".git/index"), time.Time{}, time.Now().Add(time.Minute))).To(Succeed())
	s.cluster(repository("fleet", s.fleet.URL(), "", deployed)).use(dir, "")
	s.Expect(s.Artifact(t.Context(), fleet)).To(HaveField("Revision", "main@sha1:"+deployed))
	s.Expect(s.after(fleet)).To(HaveKeyWithValue("crlf", "a\n"))

	gitserver.Git(t, dir, "rm", "--quiet", "--cached", "untracked-now.log")
	gitserver.Git(t, dir, "rm", "--quiet", "--force", "crlf")
	gitserver.Write(t, outside, files{"file": "private"})
	gitserver.Write(t, dir, files{
		"edited": "2", "tracked.log": "2", "sub/new": "2", "new.log": "2", "build/new": "2",
		"sub/.gitignore": "!wanted.log", "sub/wanted.log": "2", ".git/info/exclude": "mine", "mine": "2",
	})
	s.Expect(os.Remove(filepath.Join(dir, "deleted"))).To(Succeed())
	s.Expect(os.RemoveAll(filepath.Join(dir, "linked"))).To(Succeed())
	s.Expect(os.Symlink(outside, filepath.Join(dir, "linked"))).To(Succeed())
	s.Expect(os.Symlink(filepath.Join(outside, "file"), filepath.Join(dir, "link"))).To(Succeed())
	s.use(filepath.Join(dir, "sub"), "")
	want := files{"edited": "2", "tracked.log": "2", "build/tracked": "1", "sub/same": "1", "sub/new": "2", "sub/wanted.log": "2"}
	s.Expect(s.after(fleet)).To(Equal(want))
	before, _ := s.Artifact(t.Context(), fleet)
	s.Expect(before.Revision).To(And(MatchRegexp("^main@sha1:[0-9a-f]{40}$"), Not(HaveSuffix(deployed))))

	gitserver.Git(t, dir, "add", "--all")
	gitserver.Git(t, dir, "commit", "--quiet", "--message=Change")
	s.use(dir, "")
	s.Expect(s.Artifact(t.Context(), fleet)).To(Equal(&Artifact{before.Dir, "main@sha1:" + gitserver.Git(t, dir, "rev-parse", "HEAD")}), "Git agrees")
	s.Expect(contents(s.Deployed(t.Context(), fleet, ""))).To(HaveKeyWithValue("edited", "1"))
	s.Expect(contents(s.AsDeployed().Artifact(t.Context(), fleet))).To(HaveKeyWithValue("edited", "1"))
	s.Expect(s.server.Fetches()).To(BeZero())
}

func TestKindsOfClone(t *testing.T) {
	s := newSite(t)
	deployed := s.fleet.Commit(files{"a/file": "old", "b/file": "1"})
	head := s.fleet.Commit(files{"a/file": "2"})
	s.fleet.Git("config", "uploadpack.allowFilter", "true")
	linked, sparse, shallow := filepath.Join(t.TempDir(), "linked"), s.fleet.Clone(), s.fleet.Clone("--depth=1")
	gitserver.Git(t, s.fleet.Clone(), "worktree", "add", "--quiet", "--detach", linked)
	gitserver.Git(t, sparse, "sparse-checkout", "set", "a")
	gitserver.Git(t, shallow, "update-index", "--index-version=4")
	for fetches, dirs := range [][]string{{linked, sparse}, {shallow}, {s.fleet.Clone("--filter=blob:none")}} {
		for _, dir := range dirs {
			s.cluster(repository("fleet", s.fleet.URL(), "", head)).use(dir, "")
			s.Expect(s.after(fleet)).To(Equal(files{"a/file": "2", "b/file": "1"}), dir)
			s.Expect(s.Artifact(t.Context(), fleet)).To(HaveField("Revision", "main@sha1:"+head), dir)
			s.Expect(contents(s.Deployed(t.Context(), fleet, "main@sha1:"+deployed))).To(HaveKeyWithValue("a/file", "old"), dir)
			s.Expect(s.server.Fetches()).To(Equal(fetches), dir)
		}
	}
	gitserver.Git(t, sparse, "sparse-checkout", "set", "--sparse-index", "a")
	s.Expect(s.UseCheckout(t.Context(), sparse, "")).Error().To(says("neither split nor sparse"))
}

func TestIgnoreRules(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{"a/x.md": "", "a/logo.png": "", "ab/x.md": "", "b/x.md": "", ".github/ci": "", ".gitignore": ""})
	dir := s.fleet.Clone()
	expect := func(spec string, names ...string) {
		t.Helper()
		s.merge(repository("fleet", s.fleet.URL(), spec))
		want := files{}
		for _, name := range names {
			want[name] = ""
		}
		got, err := s.after(fleet)
		delete(got, "a/.sourceignore")
		s.Expect(got, err).To(Equal(want), spec)
	}
	s.cluster(repository("fleet", s.fleet.URL(), "")).use(dir, "")
	expect("", "a/x.md", "ab/x.md", "b/x.md")
	expect(`ignore: "b"`, "a/x.md", "a/logo.png", "ab/x.md", ".github/ci")
	expect(`ignore: "/*\n!/b"`, "b/x.md")
	expect("sparseCheckout: [./a]", "a/x.md", "ab/x.md")
	gitserver.Write(t, dir, files{"a/.sourceignore": "*.md"})
	s.use(dir, "")
	expect("", "a/logo.png", "ab/x.md", "b/x.md", ".github/ci")
	expect(`ignore: "!x.md\n.github"`, "a/x.md", "a/logo.png", "ab/x.md", "b/x.md")
	s.merge(repository("fleet", s.fleet.URL(), "sparseCheckout: [c]"))
	s.expectFailure(fleet, "sparseCheckout names c")
}

func TestIncludes(t *testing.T) {
	s, ctx, user := newSite(t), t.Context(), Ref{fleet.Kind, "ns", "user"}
	other := s.server.Repository("other")
	own, deployed := other.Commit(files{"own/file": "1"}), s.fleet.Commit(files{"base/file": "1", "rest": "1"})
	dir := s.fleet.Clone()
	gitserver.Write(t, dir, files{"base/file": "2"})
	s.cluster(repository("fleet", s.fleet.URL(), "", deployed), repository("user", other.URL(), "include: [{repository: {name: fleet}, fromPath: base, toPath: ../in}]", own))
	s.Expect(s.Moves(ctx, user)).To(BeFalse())
	s.use(dir, "")
	s.Expect(s.Moves(ctx, user)).To(BeTrue())
	s.Expect(s.server.Fetches()).To(BeZero())
	s.Expect(s.after(user)).To(Equal(files{"own/file": "1", "in/file": "2"}))
	s.Expect(contents(s.Deployed(ctx, user, ""))).To(Equal(files{"own/file": "1", "in/file": "1"}))

	s.merge(repository("user", other.URL(), "include: [{repository: {name: fleet}, toPath: own}]"))
	s.expectFailure(user, "has a folder of its own")
	s.merge(repository("user", other.URL(), "include: [{repository: {name: fleet}}]"), repository("fleet", s.fleet.URL(), "include: [{repository: {name: user}}]"))
	s.expectFailure(user, "is made of itself, by way of GitRepository ns/fleet")
}

func TestSubmodules(t *testing.T) {
	s := newSite(t)
	module := s.server.Repository("team/module")
	pinned := module.Commit(files{"file": "pinned"})
	module.Commit(files{"file": "later"})
	s.fleet.Commit(files{".gitmodules": "[submodule \"m\"]\npath = vendor/m\nurl = ../module.git\n"})
	s.fleet.Git("update-index", "--add", "--cacheinfo", "160000,"+pinned+",vendor/m")
	s.fleet.Git("commit", "--quiet", "--message=Add")
	dir := s.fleet.Clone()
	s.cluster(repository("fleet", s.fleet.URL(), "")).use(dir, "")
	s.Expect(s.after(fleet)).To(BeEmpty())
	recursing := repository("fleet", s.fleet.URL(), "recurseSubmodules: true")
	s.merge(recursing)
	s.Expect(s.after(fleet)).To(Equal(files{"vendor/m/file": "pinned"}))

	gitserver.Git(t, dir, "submodule", "--quiet", "update", "--init")
	gitserver.Git(t, filepath.Join(dir, "vendor/m"), "checkout", "--quiet", "origin/main")
	s.cluster(recursing).use(dir, "")
	s.Expect(s.after(fleet)).To(Equal(files{"vendor/m/file": "later"}))

	gitserver.Write(t, dir, files{".gitmodules": "[submodule \"m\"]\npath = vendor/m\nurl = " + module.Dir})
	s.Expect(os.RemoveAll(filepath.Join(dir, "vendor"))).To(Succeed())
	s.cluster(recursing).use(dir, "")
	s.expectFailure(fleet, "submodule vendor/m", "does not begin with https://")
}

func TestCommitMovesSourcesToAndFromTheCheckout(t *testing.T) {
	s, ctx := newSite(t), t.Context()
	deployed := s.fleet.Commit(files{"a": "tagged"})
	s.fleet.Tag("v1")
	dir, added := s.fleet.Clone(), Ref{fleet.Kind, "ns", "added"}
	gitserver.Write(t, dir, files{"a": "edited"})
	s.cluster(repository("fleet", s.fleet.URL(), "", deployed)).use(dir, "")
	s.merge(repository("added", strings.TrimSuffix(s.fleet.URL(), ".git"), ""), repository("fleet", s.fleet.URL(), "interval: 5m"))
	s.Expect(s.LeavesCheckout(ctx)).To(BeEmpty())
	s.Expect(s.after(added)).To(Equal(files{"a": "edited"}))
	s.Expect(contents(s.AsDeployed().Artifact(ctx, added))).To(Equal(files{"a": "tagged"}))

	var read []string
	s.Cluster.OnRead = func(id input.ID) { read = append(read, id.String()) }
	s.merge(repository("fleet", s.fleet.URL(), "ref: {tag: v1}"))
	s.Expect(s.after(fleet)).To(Equal(files{"a": "tagged"}))
	s.Expect(read).To(ContainElement(fleet.String()))
	s.Expect(s.LeavesCheckout(ctx)).To(ConsistOf(fleet))
	s.Expect(contents(s.With(s.Cluster.Unchanged()).Artifact(ctx, fleet))).To(Equal(files{"a": "edited"}))
}

func TestLimits(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{"large": ""})
	dir := s.fleet.Clone()
	s.Expect(os.Truncate(filepath.Join(dir, "large"), maxBytes+1)).To(Succeed())
	s.Expect(s.cluster(repository("fleet", s.fleet.URL(), "")).UseCheckout(t.Context(), dir, "")).Error().To(says(dir, "512 MiB and 100000 files"))

	many := newTree()
	for i := range maxFiles - 1 {
		s.Expect(many.add(fmt.Sprint(i), file{})).To(Succeed())
	}
	s.Expect(many.add("one more", file{})).To(MatchError(errTooLarge))
	s.Expect(newTree().add("a/../../b", file{})).To(says("leads out of the source"))
}

// BenchmarkCheckout reads a checkout with one edit, and unpacks it and the deployed revision. Then it asks again.
func BenchmarkCheckout(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		s, all := newSite(b), files{}
		for i := range count {
			all[fmt.Sprintf("apps/%d/%d.yaml", i/5, i)] = strings.Repeat(fmt.Sprintln("key:", i), 50)
		}
		s.fleet.Git("config", "gc.auto", "0")
		live := repository("fleet", s.fleet.URL(), "", s.fleet.Commit(all))
		dir := s.fleet.Clone()
		gitserver.Write(b, dir, files{"apps/0/0.yaml": "edited"})
		ask := func() {
			s.Expect(s.Artifact(b.Context(), fleet)).Error().To(Succeed())
			s.Expect(s.Deployed(b.Context(), fleet, "")).Error().To(Succeed())
		}
		b.Run(fmt.Sprint("first/", count), func(b *testing.B) {
			for b.Loop() {
				s.cluster(live).use(dir, "")
				ask()
			}
		})
		b.Run(fmt.Sprint("again/", count), func(b *testing.B) {
			for b.Loop() {
				ask()
			}
		})
	}
}
