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

// withheldMessage replaces a message of Flux's that cannot be masked.
const withheldMessage = "it may quote a Secret, so see the HelmRelease's conditions"

// Masked returns a copy of a release with secret values hidden in its conditions' messages.
func Masked(hr *helmv2.HelmRelease, m *mask.Mask) *helmv2.HelmRelease {
	masked := hr.DeepCopy()
	for i := range masked.Status.Conditions {
		c := &masked.Status.Conditions[i]
		// Some messages are withheld whole. A parser's error may quote any part of the values, and a template's error
		// may quote a value that the mask could not read.
		switch {
		case c.Reason != "ValuesError" && CanMask(hr, m):
			c.Message = m.Text(c.Message)
		case strings.Contains(c.Message, driftErrorText):
			c.Message = driftErrorText + ": " + withheldMessage
		default:
			c.Message = withheldMessage
		}
	}
	return masked
}

// CanMask reports whether a mask can make free text about a release safe to show. It cannot if it may lack a value of spec.valuesFrom.
func CanMask(hr *helmv2.HelmRelease, m *mask.Mask) bool {
	return !m.Blind || !slices.ContainsFunc(hr.Spec.ValuesFrom, isSecret)
}

func isSecret(ref helmv2.ValuesReference) bool { return ref.Kind == "Secret" }

// LearnSecrets adds to a mask the values that a release takes, or once took, from Secrets. An error means that some may
// have been missed. The home client reads the cluster that has the HelmRelease.
func LearnSecrets(ctx context.Context, m *mask.Mask, home client.Client, releaseCluster LiveSecrets, hr *helmv2.HelmRelease, storage *release.Storage) error {
	values := LearnValues(ctx, m, home, hr)
	storage.Refresh(ctx, releaseCluster.Reader)
	history, err := storage.Read(ctx, releaseCluster.Reader, Release(hr))
	if err != nil {
		return err
	}
	renders, err := history.Renders()
	values.LearnStored(m, renders)
	if err != nil {
		return err
	}
	return LearnRendered(ctx, m, releaseCluster, hr, renders)
}

// Values records which of a release's values come from Secrets and which are public, by their paths.
type Values struct {
	secret map[string]bool
	public map[string][]string
	// fromSecrets is set if spec.valuesFrom names a Secret. unreadable is set if such a Secret could not be read.
	fromSecrets, unreadable bool
}

// LearnValues adds to a mask what the Secrets in spec.valuesFrom hold now.
func LearnValues(ctx context.Context, m *mask.Mask, home client.Client, hr *helmv2.HelmRelease) Values {
	m.KeepNames(hr.Name, hr.Namespace, hr.GetReleaseName(), hr.GetReleaseNamespace(), v1alpha1.ApproveAnnotation, "helm-controller", "kubectl", "flux", driftErrorText)
	// The kubectl command that approves a plan must stay readable, even if a Secret holds one of its words.
	m.KeepNames(v1alpha1.ApproveByHandAnnotation, "annotate", "helmrelease", "--overwrite", "--field-manager=flux-client-side-apply")
	v := Values{secret: map[string]bool{}, public: map[string][]string{}, fromSecrets: slices.ContainsFunc(hr.Spec.ValuesFrom, isSecret)}
	for path, text := range mask.Leaves(hr.GetValues()) {
		v.public[path] = append(v.public[path], text)
	}
	for _, ref := range hr.Spec.ValuesFrom {
		m.KeepNames(ref.Name)
		// A missing optional Secret counts as unreadable only if it has a targetPath, which can override spec.values.
		ref.Optional = ref.Optional && ref.TargetPath == ""
		reader := &secretReader{Client: home}
		values, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), reader, hr.Namespace, nil, ref)
		if isSecret(ref) && (ref.TargetPath != "" || err != nil) {
			m.Add(string(reader.data[ref.GetValuesKey()]))
		}
		v.unreadable = v.unreadable || isSecret(ref) && err != nil && reader.data == nil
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

// secretReader is a client that remembers the data of the last Secret that it has read.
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

// sensitivePath matches the paths of values that are likely to come from a Secret.
var sensitivePath = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|secret|token|key|credentials?)$`)

// LearnStored adds to a mask the values in Helm's storage that may have come from a Secret, which may have changed
// since. Helm does not record a value's origin, so only one that matches spec.values or a ConfigMap is known to be
// public.
func (v Values) LearnStored(m *mask.Mask, renders []release.Render) {
	for _, render := range renders {
		for path, text := range mask.Leaves(render.Values) {
			public := v.public[path]
			if !slices.Contains(public, text) && (v.secret[path] || v.unreadable || v.fromSecrets && public == nil || sensitivePath.MatchString(path)) {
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
