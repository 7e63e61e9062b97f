//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// apiWrite is a request of the controller that would change something.
type apiWrite struct {
	method string
	// target is the resource, the object's name and the subresource.
	target string
	body   map[string]any
	// status is set for a write of a Remediation's status.
	status *v1alpha1.RemediationStatus
}

var resourceInPath = regexp.MustCompile(`^/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/[^/]+/)?(.+)$`)

// readWrite returns nil for reads, dry runs and access reviews.
func readWrite(request *http.Request) (*apiWrite, error) {
	if request.Method == http.MethodGet || request.URL.Query().Has("dryRun") || strings.HasSuffix(request.URL.Path, "reviews") {
		return nil, nil
	}
	reader, err := request.GetBody()
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	w := &apiWrite{method: request.Method, target: resourceInPath.ReplaceAllString(request.URL.Path, "$1")}
	if err := json.Unmarshal(body, &w.body); err != nil || w.body["dryRun"] != nil {
		return nil, err
	}
	switch {
	case w.method == http.MethodPost:
		w.target += "/" + w.text("metadata", "name")
	case strings.HasPrefix(w.target, "remediations/") && strings.HasSuffix(w.target, "/status"):
		var rem v1alpha1.Remediation
		err, w.status = json.Unmarshal(body, &rem), &rem.Status
	}
	return w, err
}

func (w *apiWrite) text(path ...string) string {
	text, _, _ := unstructured.NestedString(w.body, path...)
	return text
}

// begins reports whether the write stores that a step, whose name starts so, is running.
func (w *apiWrite) begins(step string) bool {
	return w.status != nil && slices.ContainsFunc(w.status.Steps, func(s v1alpha1.Step) bool {
		return s.State == v1alpha1.StepRunning && strings.HasPrefix(s.Name, step)
	})
}

// sendFunc sends a request on its way.
type sendFunc func() (*http.Response, error)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// interceptWrites returns a config whose writes go through intercept.
func interceptWrites(config *rest.Config, intercept func(context.Context, *apiWrite, sendFunc) (*http.Response, error)) *rest.Config {
	config = rest.CopyConfig(config)
	config.ContentType = "application/json"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			w, err := readWrite(request)
			switch {
			case err != nil:
				return nil, fmt.Errorf("the test cannot read %s %s: %w", request.Method, request.URL, err)
			case w == nil:
				return next.RoundTrip(request)
			}
			return intercept(request.Context(), w, func() (*http.Response, error) { return next.RoundTrip(request) })
		})
	})
	return config
}

// accidents are what differs from one run of a scenario to the next, each with what stands for it.
var accidents = []struct {
	*regexp.Regexp
	instead string
}{
	{regexp.MustCompile(`pvc-[0-9a-f-]{36}`), "VOLUME"},
	{regexp.MustCompile(`\b[0-9a-f]{8,}\b`), "ID"},
	{regexp.MustCompile(`-[b-df-hj-np-tv-xz24-9]{5}\b`), "-POD"},
	{regexp.MustCompile(`\b\d+(\.\d+){3}\b`), "ADDRESS"},
	{regexp.MustCompile(`\d+ files, [\d.]+ \w*B`), "DATA"},
	{regexp.MustCompile(`stopped for \S+`), "stopped for TIME"},
}

// timeless gives a name or a message as it would be in any run.
func (f *fixture) timeless(text string) string {
	text = strings.ReplaceAll(text, f.Namespace, "NS")
	for _, accident := range accidents {
		text = accident.ReplaceAllString(text, accident.instead)
	}
	return text
}

// pointNamer names a write by where the stored status says the plan is, and by what the write does.
// A write that is repeated keeps its name.
type pointNamer struct {
	f      *fixture
	stored v1alpha1.RemediationStatus
	// namesakes tells apart the objects whose names differ only by accident, such as a Deployment's pods.
	namesakes map[string][]string
}

func (n *pointNamer) name(w *apiWrite) string {
	at := planPosition(&n.stored)
	name := at + ": " + w.method + " " + w.target
	switch {
	case w.status != nil && planPosition(w.status) != at:
		return n.f.timeless("status: " + planPosition(w.status))
	case w.status != nil:
		return n.f.timeless(fmt.Sprint(at, ": status with the new notes ", sets.List(noteKeys(w.status).Difference(noteKeys(&n.stored)))))
	case strings.HasPrefix(w.target, "events/"):
		return n.f.timeless(at + ": event " + w.text("reason") + ": " + w.text("message"))
	case w.method == http.MethodPatch:
		name += " " + strings.Join(patchedPaths("", w.body), " ")
	}
	name = n.f.timeless(name)
	if !slices.Contains(n.namesakes[name], w.target) {
		n.namesakes[name] = append(n.namesakes[name], w.target)
	}
	return fmt.Sprintf("%s #%d", name, slices.Index(n.namesakes[name], w.target)+1)
}

func planPosition(status *v1alpha1.RemediationStatus) string {
	at := cmp.Or(string(status.Phase), "New")
	if run := status.Run; run != nil {
		at += ", " + string(run.Stage)
		if run.Stop != nil {
			at += ", stopped"
		}
	}
	for _, s := range status.Steps {
		if s.State == v1alpha1.StepRunning || s.State == v1alpha1.StepUndoing {
			at += fmt.Sprintf(", %s %q", s.State, s.Name)
		}
	}
	return at
}

func noteKeys(status *v1alpha1.RemediationStatus) sets.Set[string] {
	if status.Run == nil {
		return nil
	}
	return sets.KeySet(status.Run.Notes)
}

// patchedPaths lists the fields that a merge patch sets, and with a minus those that it removes.
func patchedPaths(prefix string, patch map[string]any) (paths []string) {
	for _, key := range slices.Sorted(maps.Keys(patch)) {
		switch value := patch[key].(type) {
		case map[string]any:
			paths = append(paths, patchedPaths(prefix+key+".", value)...)
		case nil:
			paths = append(paths, "-"+prefix+key)
		default:
			if key != "resourceVersion" {
				paths = append(paths, prefix+key)
			}
		}
	}
	return paths
}
