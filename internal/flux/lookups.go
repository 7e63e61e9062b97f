package flux

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// lookupCall matches a call of Helm's lookup function, and captures its kind, namespace and name if they are literals.
var lookupCall = regexp.MustCompile(`\blookup\s+(?:"[^"]*"\s+"(\w+)"(?:\s+"([^"]*)"(?:\s+"([^"]*)")?)?|[$.("\x60])`)

// LearnRendered adds to a mask the Secrets that a chart creates, and those that its templates may have looked up. Helm
// does not record lookups, so this searches the stored templates for them. The renders must be newest first.
func LearnRendered(ctx context.Context, m *mask.Mask, live LiveSecrets, hr *helmv2.HelmRelease, renders []release.Render) (err error) {
	// Every Secret in wanted is read. One is also required if learnUnknownWords cannot find its values instead.
	wanted, required := sets.New[client.ObjectKey](), sets.New[client.ObjectKey]()
	for _, render := range renders {
		for _, obj := range render.Objects {
			if obj.GetKind() == "Secret" {
				m.AddSecret(obj.Object)
			}
		}
		named, guessed := lookupsOf(render, hr.GetReleaseNamespace())
		wanted.Insert(named...).Insert(guessed...)
		if render.Subcharts {
			required.Insert(named...)
		} else if len(named)+len(guessed) > 0 {
			learnUnknownWords(m, render, hr)
		}
	}
	for key := range wanted {
		var readErr error
		if key.Name == "" {
			readErr = live.learnAll(ctx, m, key.Namespace, renders[0].RecordVersion, LastChange(hr))
		} else {
			readErr = live.learnOne(ctx, m, key)
		}
		// Forbidden is an error only for a required Secret, since Helm may not be allowed to read a guessed namespace either.
		if required.Has(key) || !apierrors.IsForbidden(readErr) {
			err = cmp.Or(err, readErr)
		}
	}
	for i := 1; i < len(renders) && len(wanted) > 0; i++ {
		learnPreviousValues(m, renders[i-1].Objects, renders[i].Objects)
	}
	return err
}

// lookupsOf returns the Secrets that a render's lookups name, and the namespaces that other lookups may have read. A
// key without a name stands for a whole namespace.
func lookupsOf(render release.Render, namespace string) (named, guessed []client.ObjectKey) {
	texts, namespaces := slices.Clone(render.Files), []string{namespace}
	for path, text := range mask.Leaves([]any{render.Values, render.Defaults}) {
		// Values are searched too, because a chart can render one as a template.
		texts = append(texts, text)
		if strings.HasSuffix(strings.ToLower(path), "namespace") && len(validation.IsDNS1123Label(text)) == 0 {
			namespaces = append(namespaces, text)
		}
	}
	anywhere := render.Subcharts
	for _, text := range texts {
		if !strings.Contains(text, "lookup") {
			continue
		}
		for _, call := range lookupCall.FindAllStringSubmatch(text, -1) {
			switch kind, namespace, name := call[1], call[2], call[3]; {
			case kind != "" && kind != "Secret":
			case namespace == "":
				anywhere = true
			default:
				named = append(named, client.ObjectKey{Namespace: namespace, Name: name})
			}
		}
	}
	for i := 0; anywhere && i < len(namespaces); i++ {
		guessed = append(guessed, client.ObjectKey{Namespace: namespaces[i]})
	}
	return named, guessed
}

var wordPattern = regexp.MustCompile(`[\pL\d]+`)

// learnUnknownWords masks the rendered text that appears in neither the chart nor the HelmRelease, since it may come
// from a lookup. That covers a Secret that has changed since, or that we cannot find.
func learnUnknownWords(m *mask.Mask, render release.Render, hr *helmv2.HelmRelease) {
	// Marshal cannot fail, because the spec was decoded from JSON.
	spec, _ := json.Marshal(hr.Spec)
	inputs := append([]string{string(spec), hr.Name, hr.Namespace, "Helm"}, render.Files...)
	for path, text := range mask.Leaves([]any{render.Values, render.Defaults}) {
		inputs = append(inputs, path, text)
	}
	known := sets.New[string]()
	for _, input := range inputs {
		known.Insert(wordPattern.FindAllString(input, -1)...)
	}
	for _, obj := range render.Objects {
		for path, text := range mask.Leaves(obj.Object) {
			if path == ".spec.volumeName" {
				// Charts look up a claim's volume name, but it is no secret, and recovery by hand needs it.
				continue
			}
			for token := range strings.FieldsSeq(text) {
				if !known.HasAll(wordPattern.FindAllString(token, -1)...) {
					m.Add(token)
				}
			}
		}
	}
}

// learnPreviousValues masks the older values of each field that now holds a secret value, since they probably came from
// the same Secret before it was changed.
func learnPreviousValues(m *mask.Mask, newer, older []*kube.Object) {
	type field struct{ object, path string }
	newerValues := map[field][]string{}
	for _, obj := range newer {
		for path, text := range mask.Leaves(obj.Object) {
			at := field{kube.RefTo(obj).ID(), path}
			newerValues[at] = append(newerValues[at], text)
		}
	}
	var previous []string
	for _, obj := range older {
		for path, text := range mask.Leaves(obj.Object) {
			// Searching is slow, so only the fields that have changed are searched.
			now := newerValues[field{kube.RefTo(obj).ID(), path}]
			if !slices.Contains(now, text) && slices.ContainsFunc(now, func(text string) bool { return m.Shows(path, text) }) {
				previous = append(previous, text)
			}
		}
	}
	m.Add(previous...)
}
