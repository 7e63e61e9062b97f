package flux

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// lookup matches a call, and its kind, namespace and name as far as they are written out.
var lookup = regexp.MustCompile(`\blookup\s+(?:"[^"]*"\s+"(\w+)"(?:\s+"([^"]*)"(?:\s+"([^"]*)")?)?|[$.("\x60])`)

// LearnRendered teaches a mask the Secrets that a chart makes, and what it may have looked up. Helm records no lookup,
// so this goes by the stored templates. Renders are newest first.
func LearnRendered(ctx context.Context, m *mask.Mask, site client.Reader, hr *helmv2.HelmRelease, renders []release.Render) (err error) {
	// Of the Secrets that are sought, those are needed whose values nothing else would show.
	sought, needed := sets.New[client.ObjectKey](), sets.New[client.ObjectKey]()
	for _, render := range renders {
		for _, obj := range render.Objects {
			if obj.GetKind() == "Secret" {
				m.AddSecret(obj.Object)
			}
		}
		named, guessed := lookupsOf(render, hr.GetReleaseNamespace())
		sought.Insert(named...).Insert(guessed...)
		if render.Subcharts {
			needed.Insert(named...)
		} else if len(named)+len(guessed) > 0 {
			learnUnexplained(m, render, hr)
		}
	}
	for key := range sought {
		// A guess may be a namespace that Helm may not read either.
		if failed := learnLive(ctx, m, site, key); needed.Has(key) || !apierrors.IsForbidden(failed) {
			err = cmp.Or(err, failed)
		}
	}
	for i := 1; i < len(renders) && len(sought) > 0; i++ {
		learnReplaced(m, renders[i-1].Objects, renders[i].Objects)
	}
	return err
}

// lookupsOf returns the Secrets that a render names, and others that it may have read.
// A key without a name stands for a whole namespace.
func lookupsOf(render release.Render, namespace string) (named, guessed []client.ObjectKey) {
	texts, namespaces := slices.Clone(render.Files), []string{namespace}
	for path, text := range mask.Leaves([]any{render.Values, render.Defaults}) {
		// A value may be a template too.
		if texts = append(texts, text); strings.HasSuffix(strings.ToLower(path), "namespace") && len(validation.IsDNS1123Label(text)) == 0 {
			namespaces = append(namespaces, text)
		}
	}
	anywhere := render.Subcharts
	for _, text := range texts {
		if !strings.Contains(text, "lookup") {
			continue
		}
		for _, call := range lookup.FindAllStringSubmatch(text, -1) {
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

// notRecords leaves out Helm's records and our own, which are large, and hold nothing that a chart could use.
var notRecords = fields.ParseSelectorOrDie("type!=helm.sh/release.v1,type!=helm-remediator.dev/snapshot.v1")

func learnLive(ctx context.Context, m *mask.Mask, site client.Reader, key client.ObjectKey) error {
	var secrets corev1.SecretList
	var err error
	if key.Name == "" {
		err = site.List(ctx, &secrets, client.InNamespace(key.Namespace), client.MatchingFieldsSelector{Selector: notRecords})
	} else {
		secrets.Items = make([]corev1.Secret, 1)
		err = site.Get(ctx, key, &secrets.Items[0])
	}
	for _, secret := range secrets.Items {
		for _, value := range secret.Data {
			m.Add(string(value))
		}
	}
	return client.IgnoreNotFound(err)
}

var words = regexp.MustCompile(`[\pL\d]+`)

// learnUnexplained takes for looked up what stands neither in the chart nor in the HelmRelease. That finds the values
// of a Secret that has changed since, or that we cannot find.
func learnUnexplained(m *mask.Mask, render release.Render, hr *helmv2.HelmRelease) {
	// What was decoded from JSON encodes again.
	spec, _ := json.Marshal(hr.Spec)
	inputs := append([]string{string(spec), hr.Name, hr.Namespace, "Helm"}, render.Files...)
	for path, text := range mask.Leaves([]any{render.Values, render.Defaults}) {
		inputs = append(inputs, path, text)
	}
	known := sets.New[string]()
	for _, input := range inputs {
		known.Insert(words.FindAllString(input, -1)...)
	}
	for _, obj := range render.Objects {
		for path, text := range mask.Leaves(obj.Object) {
			if path == ".spec.volumeName" {
				// Charts look this up in the claim, and the runbooks need it.
				continue
			}
			for token := range strings.FieldsSeq(text) {
				if !known.HasAll(words.FindAllString(token, -1)...) {
					m.Add(token)
				}
			}
		}
	}
}

// learnReplaced takes what a field held before it got a Secret's value for that Secret's earlier value.
func learnReplaced(m *mask.Mask, newer, older []*kube.Object) {
	type field struct{ object, path string }
	secret, kept := sets.New[field](), map[field][]string{}
	for _, obj := range newer {
		for path, text := range mask.Leaves(obj.Object) {
			at := field{kube.RefTo(obj).ID(), path}
			if kept[at] = append(kept[at], text); m.Shows(path, text) {
				secret.Insert(at)
			}
		}
	}
	for _, obj := range older {
		for path, text := range mask.Leaves(obj.Object) {
			if at := (field{kube.RefTo(obj).ID(), path}); secret.Has(at) && !slices.Contains(kept[at], text) {
				m.Add(text)
			}
		}
	}
}
