package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

// standInCheck reports the checkout's files, and exits as it is told. Like check, it prints no report after an early error.
const standInCheck = `#!/bin/sh
[ "$1 $2 $4 $5 $6" = "check --checkout --fail-on-outage -o markdown" ] && [ "$(cat "${8:-$KUBECONFIG}")" = account ] || exit 99
[ "$EXIT" = 1 ] || { echo "exit $EXIT"; cat "$3"/*; }
exit "$EXIT"
`

// forge is a stand-in for a release's downloads, and for the comments of one pull request on GitHub and GitLab.
type forge struct {
	sync.Mutex
	url, checksum string
	comments      []comment
}

type comment struct {
	ID     int            `json:"id"`
	Body   string         `json:"body"`
	User   map[string]any `json:"user"`
	Author map[string]any `json:"author"`
}

func (f *forge) add(login string, id int, body string) {
	f.comments = append(f.comments, comment{len(f.comments), body, map[string]any{"login": login}, map[string]any{"id": id}})
}

func newForge(t *testing.T) *forge {
	g, dir, f, mux := NewWithT(t), t.TempDir(), &forge{}, http.NewServeMux()
	g.Expect(os.WriteFile(filepath.Join(dir, "helm-remediator"), []byte(standInCheck), 0o755)).To(Succeed())
	archive, err := exec.Command("tar", "-czf", "-", "-C", dir, "helm-remediator").Output()
	g.Expect(err).NotTo(HaveOccurred())
	mux.HandleFunc("GET /v0.1.0/helm-remediator_0.1.0_linux_amd64.tar.gz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) })
	api := func(answer func(r *http.Request, body string) any, patterns ...string) {
		for _, pattern := range patterns {
			mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				f.Lock()
				defer f.Unlock()
				var sent comment
				if r.Header.Get("Authorization") != "Bearer token" && r.Header.Get("PRIVATE-TOKEN") != "token" ||
					r.Method != http.MethodGet && json.NewDecoder(r.Body).Decode(&sent) != nil {
					w.WriteHeader(http.StatusBadRequest)
					return
				}
				_ = json.NewEncoder(w).Encode(answer(r, sent.Body))
			})
		}
	}
	const issues, notes = "/repos/team/fleet/issues/", "/projects/5/merge_requests/7/notes"
	api(func(*http.Request, string) any { return comment{ID: 42} }, "GET /user")
	api(func(r *http.Request, _ string) any {
		page, _ := strconv.Atoi(r.FormValue("page"))
		return f.comments[min(100*(page-1), len(f.comments)):min(100*page, len(f.comments))]
	}, "GET "+issues+"7/comments", "GET "+notes)
	api(func(_ *http.Request, body string) any {
		f.add("github-actions[bot]", 42, body)
		return nil
	}, "POST "+issues+"7/comments", "POST "+notes)
	api(func(r *http.Request, body string) any {
		id, _ := strconv.Atoi(r.PathValue("id"))
		f.comments[id].Body = body
		return nil
	}, "PATCH "+issues+"comments/{id}", "PUT "+notes+"/{id}")
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	f.url, f.checksum = server.URL, fmt.Sprintf("%x", sha256.Sum256(archive))
	return f
}

type variables = map[string]string

// runScript returns a script's exit code. Later variables replace earlier ones.
func runScript(t *testing.T, shell, dir, script string, all ...variables) int {
	command := exec.Command(shell, "-ec", script)
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + t.TempDir()}
	for _, some := range all {
		for name, value := range some {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	out, err := command.CombinedOutput()
	t.Logf("%v: %s", err, out)
	return command.ProcessState.ExitCode()
}

// onGitHub runs the workflow's scripts on the result of a merge, and reports whether the job passes.
func onGitHub(t *testing.T, dir string, given variables) bool {
	var workflow struct {
		Env  variables
		Jobs map[string]struct {
			Steps []struct {
				If, Run string
				Env     variables
			}
		}
	}
	g, temp, passes := NewWithT(t), t.TempDir(), true
	g.Expect(yaml.Unmarshal([]byte(read(t, "examples/check/github-workflow.yml")), &workflow)).To(Succeed())
	gitserver.Git(t, dir, "merge", "--no-edit", "origin/main")
	output := filepath.Join(temp, "output")
	write(t, output, "")
	for _, step := range workflow.Jobs["check"].Steps {
		g.Expect(step.Run).NotTo(ContainSubstring("${{"), "GitHub would paste text into the script")
		if step.Run == "" || !passes && step.If != "${{ !cancelled() }}" {
			continue
		}
		for name, expression := range step.Env {
			step.Env[name] = variables{
				"secrets.KUBECONFIG": "account", "github.token": "token", "github.event.pull_request.number": "7",
				"github.event.pull_request.head.sha": "abc", "steps.check.outputs.code": strings.TrimSpace(strings.TrimPrefix(read(t, output), "code=")),
			}[strings.Trim(expression, "${} ")]
		}
		passes = runScript(t, "bash", dir, step.Run, workflow.Env, step.Env, given, variables{
			"RUNNER_TEMP": temp, "GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": filepath.Join(temp, "summary"),
			"GITHUB_API_URL": given["REMEDIATOR_DOWNLOADS"], "GITHUB_REPOSITORY": "team/fleet",
		}) == 0 && passes
	}
	return passes
}

// onGitLab runs the job's script on the source branch, and reports whether the pipeline passes.
func onGitLab(t *testing.T, dir string, given variables) bool {
	var jobs map[string]struct {
		Variables variables
		Script    []string
		Allowed   struct {
			Codes [1]int `json:"exit_codes"`
		} `json:"allow_failure"`
	}
	NewWithT(t).Expect(yaml.Unmarshal([]byte(read(t, "examples/check/gitlab-ci.yml")), &jobs)).To(Succeed())
	job, kubeconfig := jobs["helm-remediator"], filepath.Join(t.TempDir(), "kubeconfig")
	write(t, kubeconfig, "account")
	code := runScript(t, "sh", dir, strings.Join(job.Script, "\n"), job.Variables, variables{
		"KUBECONFIG": kubeconfig, "COMMENT_TOKEN": "token", "CI_API_V4_URL": given["REMEDIATOR_DOWNLOADS"], "CI_PROJECT_DIR": dir, "CI_COMMIT_SHA": "abc",
		"CI_MERGE_REQUEST_PROJECT_ID": "5", "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "5", "CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
	}, given)
	return code == 0 || code == job.Allowed.Codes[0]
}

func TestCheckJobs(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"curl", "jq"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip("the example jobs need ", program)
		}
	}
	const mark, text = "<!-- helm-remediator -->\n", "\"quoted\" $(exit 9) `exit 9` \\n & ü\n"
	for name, c := range map[string]struct {
		job  func(*testing.T, string, variables) bool
		fork variables
	}{
		"GitHub": {onGitHub, variables{"KUBECONFIG_TEXT": ""}},
		"GitLab": {onGitLab, variables{"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "6"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, f, repository := NewWithT(t), newForge(t), gitserver.New(t).Repository("fleet")
			repository.Commit(nil)
			repository.Git("branch", "change")
			repository.Commit(gitserver.Files{"b": "merged since\n"})
			dir := repository.Clone("--branch=change")
			gitserver.Write(t, dir, gitserver.Files{"a": text})
			gitserver.Git(t, dir, "add", "a")
			gitserver.Git(t, dir, "commit", "--message=Change")
			passes := func(exit string, changed variables) bool {
				given := variables{"EXIT": exit, "REMEDIATOR_DOWNLOADS": f.url, "REMEDIATOR_SHA256": f.checksum}
				maps.Copy(given, changed)
				return c.job(t, dir, given)
			}
			ours := func() (bodies []string) {
				f.Lock()
				defer f.Unlock()
				for _, one := range f.comments[101:] {
					bodies = append(bodies, one.Body)
				}
				return bodies
			}
			f.add("github-actions[bot]", 42, "This is from another job.")
			for range 100 {
				f.add("someone", 1, mark)
			}

			g.Expect(passes("0", nil)).To(BeTrue())
			g.Expect(ours()).To(BeEmpty())
			for _, exit := range []string{"4", "3", "0"} {
				g.Expect(passes(exit, nil)).To(Equal(exit != "4"))
				g.Expect(ours()).To(ConsistOf(mark + "exit " + exit + "\n" + text + "merged since\n\nThis is about commit abc."))
			}
			g.Expect(passes("1", nil)).To(BeFalse())
			g.Expect(ours()).To(ConsistOf(ContainSubstring("could not check")))
			g.Expect(passes("0", variables{"REMEDIATOR_SHA256": strings.Repeat("0", 64)})).To(BeFalse())
			g.Expect(passes("0", variables{"REMEDIATOR_VERSION": "a version that curl refuses with 3"})).To(BeFalse())
			g.Expect(passes("0", c.fork)).To(BeFalse())
			g.Expect(gitserver.Git(t, dir, "status", "--porcelain")).To(BeEmpty())
		})
	}
}
