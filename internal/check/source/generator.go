package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	watcher "github.com/fluxcd/source-watcher/api/v2/v1beta1"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"k8s.io/apimachinery/pkg/api/equality"
	apimeta "k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

var errNoGenerator = errors.New("no ArtifactGenerator makes it, so check cannot tell its files")

// recipe says how an ArtifactGenerator makes one artifact, or with a pathPattern one for each folder that matches.
type recipe struct {
	generator *watcher.ArtifactGenerator
	output    watcher.OutputArtifact
}

// recipes holds those of one ArtifactGenerator.
type recipes struct {
	named    map[string]recipe
	patterns []recipe
}

// placeholder matches {name} in a pathPattern and in the fields that it fills in.
var placeholder = regexp.MustCompile(`\{([A-Za-z_]\w*)\}`)

// recipesFor returns the recipes that may make an ExternalArtifact.
func (f *Finder) recipesFor(ctx context.Context, ref Ref) (found []recipe, _ error) {
	all, err := f.Cluster.All(ctx, watcher.GroupVersion.WithKind(watcher.ArtifactGeneratorKind).GroupKind())
	if err != nil {
		return nil, fmt.Errorf("listing the ArtifactGenerators: %w", err)
	}
	for _, obj := range all {
		if obj.GetNamespace() != ref.Namespace {
			continue
		}
		own, err := f.recipesOf(obj)
		if err != nil {
			return nil, err
		}
		if r, makes := own.named[ref.Name]; makes {
			found = append(found, r)
		}
		for _, r := range own.patterns {
			if names, err := f.matcher(r.output.Name); err == nil && names.MatchString(ref.Name) {
				found = append(found, r)
			}
		}
	}
	return found, nil
}

func (f *Finder) recipesOf(obj *kube.Object) (recipes, error) {
	if known, decoded := f.state().recipes[obj]; decoded {
		return known, nil
	}
	generator, own := &watcher.ArtifactGenerator{}, recipes{named: map[string]recipe{}}
	if err := input.Decode(obj, generator); err != nil {
		return own, fmt.Errorf("%s is malformed: %w", input.IDOf(obj), err)
	}
	for _, output := range generator.Spec.OutputArtifacts {
		if generator.Spec.PathPattern == "" {
			own.named[output.Name] = recipe{generator, output}
		} else {
			own.patterns = append(own.patterns, recipe{generator, output})
		}
	}
	f.state().recipes[obj] = own
	return own, nil
}

// matcher matches what a text with placeholders can become.
func (f *Finder) matcher(text string) (*regexp.Regexp, error) {
	return once(f, "matcher "+text, func() (*regexp.Regexp, error) {
		quoted := strings.NewReplacer(`\{`, "{", `\}`, "}").Replace(regexp.QuoteMeta(text))
		return regexp.Compile("^" + placeholder.ReplaceAllString(quoted, `(?P<$1>[^/]+)`) + "$")
	})()
}

// split takes "@alias/path" apart.
func split(from string) (alias, name string) {
	alias, name, _ = strings.Cut(strings.TrimPrefix(from, "@"), "/")
	return alias, name
}

// inputs returns the sources that the artifact depends on, by their aliases.
func (r recipe) inputs() (aliases []string, refs []Ref) {
	uses := []string{r.output.Revision, r.generator.Spec.PathPattern}
	for _, operation := range r.output.Copy {
		uses = append(uses, operation.From)
	}
	for _, source := range r.generator.Spec.Sources {
		if slices.ContainsFunc(uses, func(from string) bool { alias, _ := split(from); return alias == source.Alias }) {
			aliases, refs = append(aliases, source.Alias), append(refs, Ref{source.Kind, cmp.Or(source.Namespace, r.generator.Namespace), source.Name})
		}
	}
	return aliases, refs
}

func (r recipe) equal(other recipe) bool {
	aliases, refs := r.inputs()
	otherAliases, otherRefs := other.inputs()
	return r.generator.Spec.PathPattern == other.generator.Spec.PathPattern && equality.Semantic.DeepEqual(r.output, other.output) &&
		slices.Equal(aliases, otherAliases) && slices.Equal(refs, otherRefs)
}

func (w walk) generatedMoves(ctx context.Context, ref Ref) (bool, error) {
	next, err := w.recipesFor(ctx, ref)
	if err != nil {
		return false, err
	}
	before, err := w.inThePast().recipesFor(ctx, ref)
	if err != nil || !slices.EqualFunc(next, before, recipe.equal) {
		return true, err
	}
	var inputs []Ref
	for _, r := range next {
		_, refs := r.inputs()
		inputs = append(inputs, refs...)
	}
	if len(next) == 0 {
		// Another controller makes the artifact, and may say from what.
		live, err := w.live(ctx, ref)
		if err != nil || live == nil {
			return false, err
		}
		if from := live.(*sourcev1.ExternalArtifact).Spec.SourceRef; from != nil && kinds[from.Kind] != nil {
			inputs = []Ref{{from.Kind, cmp.Or(from.Namespace, ref.Namespace), from.Name}}
		}
	}
	return w.anyMoves(ctx, inputs)
}

// generated serves an ExternalArtifact as source-watcher would make it.
func (w walk) generated(ctx context.Context, ref Ref, revision string) (served, error) {
	all, err := w.recipesFor(ctx, ref)
	if err != nil {
		return served{}, err
	}
	var made []served
	for _, r := range all {
		s, err := w.generate(ctx, r, ref, revision)
		if err != nil {
			return s, fmt.Errorf("%s %s: %w", watcher.ArtifactGeneratorKind, r.generator.Name, err)
		} else if s.tree != nil {
			made = append(made, s)
		}
	}
	switch len(made) {
	case 0:
		return served{}, errNoGenerator
	case 1:
		return made[0], nil
	}
	return served{}, errors.New("several ArtifactGenerators make it")
}

// generate returns no files if no folder of the pathPattern gives the artifact's name.
func (w walk) generate(ctx context.Context, r recipe, ref Ref, revision string) (s served, err error) {
	var live object
	if w.past {
		if live, err = w.live(ctx, ref); err != nil {
			return s, err
		}
		revision = cmp.Or(revision, revisionOf(live))
	}
	inputs, key := map[string]served{}, "generate"
	aliases, refs := r.inputs()
	for i, alias := range aliases {
		var at string
		if r.output.Revision == "@"+alias {
			at = revision
		}
		if inputs[alias], err = w.serve(ctx, refs[i], at); err != nil {
			return s, err
		}
		key += " " + alias + " " + inputs[alias].id()
	}
	operations, err := w.operations(r, ref.Name, inputs)
	if err != nil || operations == nil {
		return s, err
	}
	// Encoding cannot fail, because the value was decoded from JSON.
	text, _ := json.Marshal(operations)
	if s, err = once(w.Finder, key+string(text), func() (served, error) { return w.assemble(operations, inputs) })(); err != nil {
		return s, err
	}
	if from, named := inputs[strings.TrimPrefix(r.output.Revision, "@")]; named {
		s.revision = from.revision
	} else if w.past && s.revision != revision {
		// Another version of Go may compress the same files to another digest, so a generator that is up to date is believed.
		if revision == "" || revision != revisionOf(live) || apimeta.IsStatusConditionFalse(r.generator.Status.Conditions, meta.ReadyCondition) {
			return s, fmt.Errorf("its sources no longer give the revision %q", revision)
		}
		s.revision = revision
	}
	return s, nil
}

// operations fills in the placeholders for the folder that gives an artifact its name. It returns nil if there is none.
func (f *Finder) operations(r recipe, name string, inputs map[string]served) ([]watcher.CopyOperation, error) {
	if r.generator.Spec.PathPattern == "" {
		return r.output.Copy, nil
	}
	alias, pattern := split(r.generator.Spec.PathPattern)
	folders, err := f.matcher(pattern)
	if err != nil || inputs[alias].tree == nil {
		return nil, fmt.Errorf("the pathPattern %q is malformed, or names no source", r.generator.Spec.PathPattern)
	}
	fill := func(text, dir string) string {
		return placeholder.ReplaceAllStringFunc(text, func(word string) string { return folders.ReplaceAllString(dir, "$"+word) })
	}
	dirs, err := once(f, fmt.Sprintf("folders %s %q %q", inputs[alias].id(), pattern, r.output.Name), func() (map[string]string, error) {
		dirs := map[string]string{}
		for _, dir := range inputs[alias].names() {
			if dir == "." || inputs[alias].files[dir].mode != filemode.Dir || !folders.MatchString(dir) {
				continue
			}
			name := strings.ToLower(fill(r.output.Name, dir))
			if first, twice := dirs[name]; twice {
				return nil, fmt.Errorf("the folders %s and %s both give the artifact %s", first, dir, name)
			}
			dirs[name] = dir
		}
		return dirs, nil
	})()
	if err != nil || dirs[name] == "" {
		return nil, err
	}
	operations := slices.Clone(r.output.Copy)
	for i, operation := range operations {
		operations[i].From, operations[i].To = fill(operation.From, dirs[name]), fill(operation.To, dirs[name])
	}
	return operations, nil
}
