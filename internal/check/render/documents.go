package render

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/releaseutil"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Helm 4 has had two ways to split a file. One drops the line breaks before each separator, which changes a value in a block scalar there.
var (
	trimming = regexp.MustCompile(`(?:^|\s*\n)---\s*`)
	keeping  = regexp.MustCompile(`(?m)^---[ \t]*`)
	// These are the first helm-controller that is known to trim, and the first that has stopped.
	trimsSince, keepsSince = semver.MustParse("1.5.5"), semver.MustParse("1.6.3")
)

// documents splits the rendered files as the release's helm-controller would.
func (j Job) documents(files map[string]string) []string {
	if j.Past.Helm3 {
		return split(files, func(file string) (documents []string) {
			for parts, i := releaseutil.SplitManifests(file), 0; i < len(parts); i++ {
				// Helm 3 trims each document, and ends it with one line break.
				documents = append(documents, parts[fmt.Sprint("manifest-", i)]+"\n")
			}
			return documents
		})
	}
	at := func(separator *regexp.Regexp) []string {
		return split(files, func(file string) []string { return separator.Split(strings.TrimLeft(file, " \t\r\n"), -1) })
	}
	switch version := j.Renderer.Version; {
	case version == nil || version.LessThan(trimsSince):
		// The deployed revision shows what its helm-controller has done.
		if trimmed, kept := at(trimming), at(keeping); j.isCloser(trimmed, kept) {
			return trimmed
		}
	case version.LessThan(keepsSince):
		return at(trimming)
	}
	return at(keeping)
}

func split(files map[string]string, cut func(string) []string) (documents []string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !strings.HasSuffix(name, "NOTES.txt") {
			for _, document := range cut(files[name]) {
				if strings.TrimSpace(document) != "" {
					documents = append(documents, strings.TrimLeft(document, " \t\r\n"))
				}
			}
		}
	}
	return documents
}

// isCloser reports whether the deployed revision has more of the trimmed documents' values than of the kept ones'.
func (j Job) isCloser(trimmed, kept []string) bool {
	var deployed map[string]*kube.Object
	lead := 0
	for i := range min(len(trimmed), len(kept)) {
		if trimmed[i] == kept[i] || !blockScalar.MatchString(kept[i]) {
			continue
		}
		// An error shows again in the post-render.
		a, b := parseAlone(trimmed[i], j.Ref.Namespace), parseAlone(kept[i], j.Ref.Namespace)
		if a == nil || b == nil {
			continue
		}
		if deployed == nil {
			deployed = map[string]*kube.Object{}
			objects, _ := release.Parse(j.Past.Manifest, j.Ref.Namespace)
			for _, obj := range objects {
				deployed[kube.RefTo(obj).ID()] = obj
			}
		}
		if old := deployed[kube.RefTo(a).ID()]; old != nil {
			lead += votes(a.Object, b.Object, old.Object)
		}
	}
	return lead > 0
}

var blockScalar = regexp.MustCompile(`(?m)[|>][0-9+]*[ \t]*(#.*)?$`)

// parseAlone is release.Parse for one document, except that it adds no line break at the end.
func parseAlone(document, namespace string) *kube.Object {
	obj := &kube.Object{}
	if yaml.Unmarshal([]byte(document), &obj.Object) != nil {
		return nil
	}
	obj.SetNamespace(cmp.Or(obj.GetNamespace(), namespace))
	return obj
}

// votes counts 1 for each deployed value that only the trimmed document has, and -1 for each that only the kept one has.
func votes(trimmed, kept, deployed any) (lead int) {
	switch a := trimmed.(type) {
	case map[string]any:
		b, _ := kept.(map[string]any)
		old, _ := deployed.(map[string]any)
		for key := range a {
			lead += votes(a[key], b[key], old[key])
		}
	case []any:
		b, _ := kept.([]any)
		old, _ := deployed.([]any)
		for i := range min(len(a), len(b), len(old)) {
			lead += votes(a[i], b[i], old[i])
		}
	case string:
		if deployed == a && kept != a {
			return 1
		} else if deployed == kept && kept != a {
			return -1
		}
	}
	return lead
}
