// Package versions implements the remedy trim-stored-versions.
package versions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// Remedy stores a kind's objects in its current version, so that its definition can drop an old one.
var Remedy = &remedy.Remedy{Name: v1alpha1.TrimStoredVersions, Examine: examine, Detect: detect, Explain: explain, Plan: plan, Steps: steps}

const field = "status.storedVersions"

// Concerns reports whether the paths of a refusal are all in the list of stored versions.
func Concerns(paths []string) bool {
	return len(paths) > 0 && !slices.ContainsFunc(paths, func(path string) bool { return !strings.HasPrefix(path, field) })
}

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "Objects may still be stored in the version that the chart drops. Each must be stored anew, and the version then taken " +
			"out of status.storedVersions. Do not delete the definition: that deletes every object of its kind.",
		Cause: "Keep the old version in the chart until an upgrade has made the new one the storage version.",
	}
}

func examine(_ context.Context, d *remedy.Draft, r remedy.Refused) (*remedy.Blocker, error) {
	if !kube.RefTo(r.Live).Is(kube.Definitions) || !Concerns(r.Paths) {
		return nil, nil
	}
	kept := kube.As[apiextensionsv1.CustomResourceDefinition](r.Want).Spec.Versions
	return blocker(d, r.Live, func(version string) bool {
		return !slices.ContainsFunc(kept, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	}), nil
}

// detect finds blockers among the definitions in a chart's crds folder.
// Flux applies those before Helm stores anything, so only the error says which version is dropped.
func detect(ctx context.Context, d *remedy.Draft) (findings remedy.Findings, _ error) {
	for _, hint := range d.Hints {
		if !d.Target.Unknown || hint.Kind != kube.Definitions.Kind || hint.Name == "" || !Concerns(hint.Fields) ||
			len(hint.AlsoInvalid) > 0 || len(hint.Values) == 0 {
			continue
		}
		live, err := kube.Definitions.Named(hint.Name).Get(ctx, d.Client)
		if err != nil {
			return findings, err
		}
		d.DropHint(hint.Kind, hint.Name)
		if live == nil {
			continue
		}
		if b := blocker(d, live, func(version string) bool {
			return slices.ContainsFunc(hint.Values, func(v message.Value) bool { return v.New == version })
		}); b != nil {
			findings.Blockers = append(findings.Blockers, b)
		}
	}
	return findings, nil
}

func blocker(d *remedy.Draft, live *kube.Object, isDropped func(version string) bool) *remedy.Blocker {
	crd := definitionOf(live)
	if !slices.ContainsFunc(crd.Status.StoredVersions, isDropped) {
		return nil
	}
	b := d.Table.NewBlocker(live)
	b.Shown = []v1alpha1.Change{{Field: field, Old: strings.Join(crd.Status.StoredVersions, ", "), New: crd.storage().Name}}
	if isDropped(crd.storage().Name) {
		b.Shown, b.Fields = nil, []string{field}
		b.Advice = fmt.Sprintf("Its objects are being stored as %s, which the chart drops. First upgrade to a chart that has both versions and "+
			"stores the new one. Do not delete the definition: that deletes every object of its kind.", crd.storage().Name)
	}
	return b
}

type definition struct {
	*apiextensionsv1.CustomResourceDefinition
}

func definitionOf(live *kube.Object) definition {
	return definition{kube.As[apiextensionsv1.CustomResourceDefinition](live)}
}

// storage returns the one version in which the server stores objects.
func (d definition) storage() apiextensionsv1.CustomResourceDefinitionVersion {
	return d.Spec.Versions[slices.IndexFunc(d.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })]
}

func (d definition) objectsAt(version string) kube.Ref {
	return kube.Ref{APIVersion: d.Spec.Group + "/" + version, Kind: d.Spec.Names.Kind}
}

func (d definition) convertsByWebhook() bool {
	return ptr.Deref(d.Spec.Conversion, apiextensionsv1.CustomResourceConversion{}).Strategy == apiextensionsv1.WebhookConverter
}

// former returns the old versions whose fields the new version's schema might prune.
// It returns none if a webhook converts the objects, since the webhook then decides what becomes of each field.
func (d definition) former() (versions []apiextensionsv1.CustomResourceDefinitionVersion) {
	if d.convertsByWebhook() {
		return nil
	}
	for _, v := range d.Spec.Versions {
		if !v.Storage && slices.Contains(d.Status.StoredVersions, v.Name) {
			versions = append(versions, v)
		}
	}
	return versions
}

func schemaOf(v apiextensionsv1.CustomResourceDefinitionVersion) *apiextensionsv1.JSONSchemaProps {
	return ptr.Deref(v.Schema, apiextensionsv1.CustomResourceValidation{}).OpenAPIV3Schema
}

// pruned returns the path of a field that the old schema keeps and the next one prunes, or "".
// It returns "." if the old schema keeps unknown fields and the next does not.
func pruned(old, next *apiextensionsv1.JSONSchemaProps) string {
	isOpen := func(s *apiextensionsv1.JSONSchemaProps) bool {
		return s != nil && ptr.Deref(s.XPreserveUnknownFields, false)
	}
	switch {
	case old == nil:
		return ""
	case next == nil || isOpen(old) && !isOpen(next):
		return "."
	}
	inside := func(s *apiextensionsv1.JSONSchemaProps) map[string]*apiextensionsv1.JSONSchemaProps {
		all := map[string]*apiextensionsv1.JSONSchemaProps{
			"[]": ptr.Deref(s.Items, apiextensionsv1.JSONSchemaPropsOrArray{}).Schema,
			".*": ptr.Deref(s.AdditionalProperties, apiextensionsv1.JSONSchemaPropsOrBool{}).Schema,
		}
		for name, field := range s.Properties {
			all["."+name] = &field
		}
		return all
	}
	had, has := inside(old), inside(next)
	for _, name := range slices.Sorted(maps.Keys(had)) {
		if path := pruned(had[name], has[name]); path != "" && (has[name] != nil || !isOpen(next)) {
			return name + strings.TrimSuffix(path, ".")
		}
	}
	return ""
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	crd := definitionOf(b.Live)
	if !crd.storage().Served {
		return "", step.Failf("its storage version %s is not served, so its objects cannot be written in it: serve it first", crd.storage().Name)
	}
	count, changes, err := crd.survey(ctx, d.Client)
	if apierrors.IsForbidden(err) && !kube.IsDenial(err) {
		return "", fmt.Errorf("%w. %s", err, remedy.AllKindsOptIn)
	} else if err != nil {
		return "", err
	}
	for _, c := range changes {
		b.Costs = append(b.Costs, c.String())
	}
	remedy.Add(d, b, rewrite{Ref: b.Ref, UID: b.UID, Generation: crd.Generation, Stored: crd.Status.StoredVersions, Named: changes})
	d.Need(b.Needs("get"), b.NeedsOn("status", "patch"), crd.objectsAt(crd.storage().Name).Needs("get", "list", "patch"))
	return crd.impact(count, changes), nil
}

func (d definition) impact(count int, changes []change) string {
	text := fmt.Sprintf("Its objects (%d, in all namespaces) are stored anew as %s", count, d.storage().Name)
	switch {
	case d.convertsByWebhook():
		text += ", as its webhook converts them. Whether that keeps every value is not checked."
	case len(changes) == 0:
		text += ", with their contents unchanged."
	default:
		text += "."
	}
	if len(changes) > 0 {
		text += " In some or all of them, that write " + describe(changes) + ". An abort does not take that back."
	}
	return text + " No object is deleted."
}
