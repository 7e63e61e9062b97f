package flux

import (
	"context"
	"regexp"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// withheld stands for a message of Flux's that cannot be masked.
const withheld = "it may quote a Secret, so see the HelmRelease's conditions"

// Masked returns a copy of a release whose conditions can be shown.
func Masked(hr *helmv2.HelmRelease, m *mask.Mask) *helmv2.HelmRelease {
	masked := hr.DeepCopy()
	for i := range masked.Status.Conditions {
		c := &masked.Status.Conditions[i]
		// A parser may quote any part of the values, and a template may put one anywhere in its error.
		switch {
		case c.Reason != "ValuesError" && (!m.Blind || !slices.ContainsFunc(hr.Spec.ValuesFrom, isSecret)):
			c.Message = m.Text(c.Message)
		case strings.Contains(c.Message, driftFailure):
			c.Message = driftFailure + ": " + withheld
		default:
			c.Message = withheld
		}
	}
	return masked
}

func isSecret(ref helmv2.ValuesReference) bool { return ref.Kind == "Secret" }

// LearnSecrets teaches a mask what a release has, and has had, from Secrets. Home is the cluster that has the HelmRelease.
// Site is the release's own, and must have no more rights than Helm or the reader: what gets hidden tells of a Secret too.
// An error means that values may have been missed.
func LearnSecrets(ctx context.Context, m *mask.Mask, home client.Client, site client.Reader, hr *helmv2.HelmRelease) error {
	values := LearnValues(ctx, m, home, hr)
	renders, err := release.Renders(ctx, site, Release(hr))
	values.LearnStored(m, renders)
	if err != nil {
		return err
	}
	return LearnRendered(ctx, m, site, hr, renders)
}

// Values says where a release's values come from, by their paths.
type Values struct {
	secret map[string]bool
	public map[string][]string
	// fromSecrets is set if spec.valuesFrom names a Secret, and unread if one of those could not be read.
	fromSecrets, unread bool
}

// LearnValues teaches a mask what the Secrets of spec.valuesFrom hold now.
func LearnValues(ctx context.Context, m *mask.Mask, home client.Client, hr *helmv2.HelmRelease) Values {
	m.KeepNames(hr.Name, hr.Namespace, hr.GetReleaseName(), hr.GetReleaseNamespace(), v1alpha1.ApproveAnnotation, "helm-controller", "kubectl", "flux", driftFailure)
	// The words of the command that approves a plan.
	m.KeepNames(v1alpha1.ApproveByHandAnnotation, "annotate", "helmrelease", "--overwrite", "--field-manager=flux-client-side-apply")
	v := Values{secret: map[string]bool{}, public: map[string][]string{}, fromSecrets: slices.ContainsFunc(hr.Spec.ValuesFrom, isSecret)}
	for path, text := range mask.Leaves(hr.GetValues()) {
		v.public[path] = append(v.public[path], text)
	}
	for _, ref := range hr.Spec.ValuesFrom {
		m.KeepNames(ref.Name)
		// An optional Secret that is missing has overridden nothing, unless it has a targetPath.
		ref.Optional = ref.Optional && ref.TargetPath == ""
		reader := &secretReader{Client: home}
		values, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), reader, hr.Namespace, nil, ref)
		if isSecret(ref) && (ref.TargetPath != "" || err != nil) {
			m.Add(string(reader.data[ref.GetValuesKey()]))
		}
		v.unread = v.unread || isSecret(ref) && err != nil && reader.data == nil
		for path, text := range mask.Leaves(map[string]any(values)) {
			if isSecret(ref) {
				v.secret[path] = true
				m.Add(text)
			} else {
				v.public[path] = append(v.public[path], text)
			}
		}
	}
	return v
}

// secretReader keeps the data of the Secret that is read through it.
type secretReader struct {
	client.Client
	data map[string][]byte
}

func (r *secretReader) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	err := r.Client.Get(ctx, key, into, options...)
	if secret, ok := into.(*corev1.Secret); ok && err == nil {
		r.data = secret.Data
	}
	return err
}

// sensitive matches the paths of values that a Secret is likely to have supplied.
var sensitive = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|secret|token|key|credentials?)$`)

// LearnStored teaches a mask the values that a Secret held before it was changed or deleted. Helm does not record where
// a value has come from, so one counts unless the release's spec or a ConfigMap accounts for it.
func (v Values) LearnStored(m *mask.Mask, renders []release.Render) {
	for _, render := range renders {
		for path, text := range mask.Leaves(render.Values) {
			public := v.public[path]
			if !slices.Contains(public, text) && (v.secret[path] || v.unread || v.fromSecrets && public == nil || sensitive.MatchString(path)) {
				m.Add(text)
			}
		}
		SpareNames(m, render.Objects)
	}
}

// SpareNames keeps the names of a release's objects readable.
func SpareNames(m *mask.Mask, objects []*kube.Object) {
	for _, obj := range objects {
		m.KeepNames(obj.GetKind(), obj.GetNamespace(), obj.GetName())
	}
}
