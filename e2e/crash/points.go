package crash

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

// accidents are what differs from one run of a scenario to the next, each with what stands for it.
var accidents = []struct {
	*regexp.Regexp
	instead string
}{
	{regexp.MustCompile(`pvc-[0-9a-f-]{36}`), "VOLUME"},
	{regexp.MustCompile(`\b[0-9a-f]{8,}\b`), "ID"},
	{regexp.MustCompile(`-[b-df-hj-np-tv-xz24-9]{5}\b`), "-POD"},
	{regexp.MustCompile(`\b\d+(\.\d+){3}\b`), "ADDRESS"},
	{regexp.MustCompile(`\d+ files?, [\d.]+ \w*B`), "DATA"},
	{regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d UTC`), "DATE"},
	{regexp.MustCompile(`stopped for up to \S+`), "stopped for TIME"},
	{regexp.MustCompile(`node port \d+`), "node port PORT"},
}

// timeless gives a name or a message as it would be in any run.
func timeless(f *fixture.Fixture, text string) string {
	text = strings.ReplaceAll(text, f.Namespace, "NS")
	for _, accident := range accidents {
		text = accident.ReplaceAllString(text, accident.instead)
	}
	return text
}

// pointNamer names a write by where the stored status says the plan is, and by what the write does.
// A write that is repeated keeps its name.
type pointNamer struct {
	f      *fixture.Fixture
	stored v1alpha1.RemediationStatus
	// namesakes tells apart the objects whose names differ only by accident, such as a Deployment's pods.
	namesakes map[string][]string
}

func (n *pointNamer) name(w *fixture.Write) string {
	at := planPosition(&n.stored)
	name := at + ": " + w.Method + " " + w.Target
	switch {
	case w.Status != nil && planPosition(w.Status) != at:
		return timeless(n.f, "status: "+planPosition(w.Status))
	case w.Status != nil:
		return timeless(n.f, fmt.Sprint(at, ": status with the new notes ", sets.List(noteKeys(w.Status).Difference(noteKeys(&n.stored)))))
	case strings.HasPrefix(w.Target, "events/"):
		return timeless(n.f, at+": event "+w.Text("reason")+": "+w.Text("message"))
	case w.Method == http.MethodPatch:
		name += " " + strings.Join(patchedPaths("", w.Body), " ")
	}
	name = timeless(n.f, name)
	if !slices.Contains(n.namesakes[name], w.Target) {
		n.namesakes[name] = append(n.namesakes[name], w.Target)
	}
	return fmt.Sprintf("%s #%d", name, slices.Index(n.namesakes[name], w.Target)+1)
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
