package merges

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

// A report is what check has printed.
type report struct {
	Verdict                  string
	NotFollowed              []string
	Releases, Kustomizations []entry

	exit int
	text string
}

type entry struct {
	Namespace, Name, Release string
	Verdict, PlanID, Waits   string
	New, Unchanged, Removed  bool
	Outages, Notes           []string
}

func (e entry) key() string { return e.Namespace + "/" + e.Name + e.Release }

func (e entry) warns() bool { return e.Verdict != "" && e.Verdict != "Clear" }

// entryFor returns the zero entry for an object that the report leaves out.
func entryFor(entries []entry, key string) entry {
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.key() == key }); i >= 0 {
		return entries[i]
	}
	return entry{}
}

// names reports whether the text has NAMESPACE/NAME, and not just as the start of a longer name.
func names(text, key string) bool {
	return regexp.MustCompile(regexp.QuoteMeta(key) + `[^a-z0-9-]`).MatchString(text + " ")
}

const kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "proxy",
 "clusters": [{"name": "proxy", "cluster": {"server": %q}}], "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}]}`

// check runs the command on a working copy, and fails the test if it writes to that or to the cluster.
func (r *rig) check(t *testing.T, checkout string) *report {
	upstream, err := url.Parse(r.Config.Host)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport, err = rest.TransportFor(r.Config)
	must(t, err)
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requests.Add(1)
		if request.Method != http.MethodGet && request.URL.Query().Get("dryRun") != "All" && !strings.HasSuffix(request.URL.Path, "reviews") {
			t.Errorf("check has written to the cluster: %s %s", request.Method, request.URL)
		}
		proxy.ServeHTTP(w, request)
	}))
	defer server.Close()
	home := t.TempDir()
	kubeconfig := filepath.Join(home, "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, kubeconfigFormat, server.URL), 0o600))

	self, err := os.Executable()
	must(t, err)
	var problems strings.Builder
	command := exec.CommandContext(t.Context(), self, "check", "--checkout", checkout, "-o", "json")
	command.Args[0], command.Env, command.Stderr = programName, []string{"KUBECONFIG=" + kubeconfig, "HOME=" + home}, &problems
	out, err := command.Output()
	if command.ProcessState == nil {
		t.Fatal(err)
	}
	result := &report{exit: command.ProcessState.ExitCode(), text: string(out) + problems.String()}
	if err := json.Unmarshal(out, result); err != nil || requests.Load() == 0 {
		t.Errorf("check has given no report, and exits with %d", result.exit)
		result.Verdict = "Error"
	}
	if verdict := map[int]string{0: "Clear", 1: "Error", 3: "Repairable", 4: "Blocked"}[result.exit]; verdict != result.Verdict {
		t.Errorf("check exits with %d for the verdict %s", result.exit, result.Verdict)
	}
	if changes := gitserver.Git(t, checkout, "status", "--porcelain", "--ignored"); changes != "" {
		t.Errorf("check has written to the working copy:\n%s", changes)
	}
	return result
}
