package input

import (
	"cmp"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// ID names an object, in whichever version. Without a name, it stands for all objects of a kind.
type ID struct {
	Kind schema.GroupKind
	client.ObjectKey
}

// NewID returns the ID of an object of a kind.
func NewID(kind schema.GroupKind, namespace, name string) ID {
	return ID{kind, client.ObjectKey{Namespace: namespace, Name: name}}
}

// IDOf returns an object's ID.
func IDOf(obj *kube.Object) ID { return IDOfRef(kube.RefTo(obj)) }

// IDOfRef returns the ID of the object that a Ref names.
func IDOfRef(ref kube.Ref) ID {
	// A manifest gives the release's namespace even to these kinds, which have none.
	if ref.HoldsData() && !ref.Is(kube.Claims) {
		ref.Namespace = ""
	}
	return NewID(ref.GroupKind(), ref.Namespace, ref.Name)
}

// Namespace returns a namespace's ID.
func Namespace(name string) ID { return NewID(schema.GroupKind{Kind: "Namespace"}, "", name) }

// Setting returns the ID of a Secret or a ConfigMap.
func Setting(kind, namespace, name string) ID {
	return NewID(schema.GroupKind{Kind: kind}, namespace, name)
}

func (id ID) String() string {
	return id.Kind.Kind + " " + strings.TrimPrefix(id.ObjectKey.String(), "/")
}

var (
	// Releases is the kind that applies a chart.
	Releases = helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind).GroupKind()
	// Kustomizations is the kind that applies a folder.
	Kustomizations = kustomizev1.GroupVersion.WithKind(kustomizev1.KustomizationKind).GroupKind()
	// Repositories are the kinds of source that Flux fetches from.
	Repositories = []schema.GroupKind{
		{Group: sourcev1.GroupVersion.Group, Kind: sourcev1.GitRepositoryKind},
		{Group: sourcev1.GroupVersion.Group, Kind: sourcev1.HelmRepositoryKind},
		{Group: sourcev1.GroupVersion.Group, Kind: sourcev1.OCIRepositoryKind},
	}
)

// IsUnit reports whether objects of a kind apply other objects.
func IsUnit(kind schema.GroupKind) bool { return kind == Releases || kind == Kustomizations }

// IsFlux reports whether objects of a kind tell Flux what to fetch or to apply.
func IsFlux(kind schema.GroupKind) bool {
	return IsUnit(kind) || kind.Group == sourcev1.GroupVersion.Group || kind.Group == "source.extensions.fluxcd.io"
}

// IsRead reports whether Flux reads objects of a kind to find out what to apply.
func IsRead(kind schema.GroupKind) bool {
	return IsFlux(kind) || kind.Group == "" && (kind.Kind == "Secret" || kind.Kind == "ConfigMap")
}

// OwnersOf returns an object's owners. Each comes with the object's namespace and without, since a reference does not say which.
func OwnersOf(obj *kube.Object) (all []ID) {
	if obj == nil {
		return nil
	}
	for _, owner := range obj.GetOwnerReferences() {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		all = append(all, NewID(kind, obj.GetNamespace(), owner.Name), NewID(kind, "", owner.Name))
	}
	return all
}

// SettingsOf returns the Secrets and ConfigMaps that a unit takes values or variables from. The unit may be nil.
func SettingsOf(unit *kube.Object) (all []ID) {
	if unit == nil {
		return nil
	}
	for _, path := range []string{"spec.valuesFrom", "spec.postBuild.substituteFrom"} {
		for _, ref := range kube.Items(kube.Value(unit, path)) {
			all = append(all, Setting(fmt.Sprint(ref["kind"]), unit.GetNamespace(), fmt.Sprint(ref["name"])))
		}
	}
	return all
}

// SourceOf returns the source that a unit names. The unit may be nil.
func SourceOf(unit *kube.Object) (ID, bool) {
	for _, path := range []string{"spec.sourceRef", "spec.chartRef", "spec.chart.spec.sourceRef"} {
		if unit != nil && kube.Value(unit, path) != nil {
			kind := schema.GroupKind{Group: sourcev1.GroupVersion.Group, Kind: kube.Text(unit, path+".kind")}
			return NewID(kind, cmp.Or(kube.Text(unit, path+".namespace"), unit.GetNamespace()), kube.Text(unit, path+".name")), true
		}
	}
	return ID{}, false
}

// LabelledWriter returns the unit that has applied an object, according to the object's labels.
func LabelledWriter(obj *kube.Object) (ID, bool) {
	labels := obj.GetLabels()
	if name := labels[kube.KustomizationNameLabel]; name != "" {
		return NewID(Kustomizations, labels[kube.KustomizationNamespaceLabel], name), true
	}
	return NewID(Releases, labels[kube.NamespaceLabel], labels[kube.NameLabel]), labels[kube.NameLabel] != ""
}
