package build

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// We have no key, so all that we can know of an encrypted object is whether Git had the same ciphertext before.

// IsEncrypted reports whether a Kustomization would decrypt an object.
func IsEncrypted(k *kustomizev1.Kustomization, obj *kube.Object) bool {
	return k.Spec.Decryption != nil && !strings.EqualFold(obj.GetAnnotations()["kustomize.toolkit.fluxcd.io/decrypt"], kustomizev1.DisabledValue) &&
		input.HasCiphertext(obj)
}

// Baseline is the build that a Kustomization has applied last.
type Baseline struct {
	objects map[input.ID]*kube.Object
	// replaced are the former values of the variables that the merge changes.
	replaced []string
}

// Since returns an earlier build as the baseline of this one.
func (r *Result) Since(earlier *Result) *Baseline {
	b := &Baseline{objects: map[input.ID]*kube.Object{}}
	for _, obj := range earlier.Objects {
		b.objects[input.IDOf(obj)] = obj
	}
	for name, value := range earlier.Variables {
		if r.Variables[name] != value {
			b.replaced = append(b.replaced, value)
		}
	}
	return b
}

// Object returns the baseline's version of an object, or nil.
func (b *Baseline) Object(obj *kube.Object) *kube.Object { return b.objects[input.IDOf(obj)] }

// Has reports whether the baseline has the very same object.
func (b *Baseline) Has(obj *kube.Object) bool {
	return reflect.DeepEqual(b.objects[input.IDOf(obj)], obj)
}

// Keeps reports whether an encrypted object is sure to stay as it is. Variables are filled in after the decryption, so
// the same ciphertext is not enough if the live object holds the value of one that changes.
func (b *Baseline) Keeps(encrypted, live *kube.Object) bool {
	text := fmt.Sprint(live.Object["spec"], live.Object["data"])
	if data, _ := live.Object["data"].(map[string]any); live.GetKind() == "Secret" {
		for _, value := range data {
			decoded, _ := base64.StdEncoding.DecodeString(fmt.Sprint(value))
			text += string(decoded)
		}
	}
	return b.Has(encrypted) && !slices.ContainsFunc(b.replaced, func(value string) bool { return strings.Contains(text, value) })
}

// generatedName matches a name that ends in kustomize's hash of the content.
var generatedName = regexp.MustCompile(`^(.+)-[2456789bcdfghkmt]{10}$`)

// Rename gives each unchanged object that is generated from encrypted files the name that it has in the cluster.
// kustomize-controller hashes the plain text, so its name for the object differs from ours.
func (b *Baseline) Rename(k *kustomizev1.Kustomization, objects []*kube.Object, inventory []input.ID) error {
	var pairs []string
	for _, obj := range objects {
		id, stem := input.IDOf(obj), generatedName.FindStringSubmatch(obj.GetName())
		if stem == nil || !IsEncrypted(k, obj) || !b.Has(obj) {
			continue
		}
		namesakes := slices.DeleteFunc(slices.Clone(inventory), func(other input.ID) bool {
			name := generatedName.FindStringSubmatch(other.Name)
			return other.Kind != id.Kind || other.Namespace != id.Namespace || name == nil || name[1] != stem[1] || b.objects[other] != nil
		})
		if len(namesakes) == 1 {
			pairs = append(pairs, id.Name, namesakes[0].Name)
		}
	}
	if pairs == nil {
		return nil
	}
	names, earlier := strings.NewReplacer(pairs...), b.objects
	rename := func(obj *kube.Object) error { return json.Unmarshal([]byte(names.Replace(kube.JSON(obj.Object))), obj) }
	b.objects = map[input.ID]*kube.Object{}
	for _, obj := range earlier {
		obj = obj.DeepCopy()
		if err := rename(obj); err != nil {
			return err
		}
		b.objects[input.IDOf(obj)] = obj
	}
	for _, obj := range objects {
		if err := rename(obj); err != nil {
			return err
		}
	}
	return nil
}
