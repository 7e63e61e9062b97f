// Package definition reads a CustomResourceDefinition that the cluster does not have yet. It makes no request.
package definition

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	openapierrors "k8s.io/kube-openapi/pkg/validation/errors"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// KindOf returns the kind that a definition defines.
func KindOf(definition *kube.Object) schema.GroupKind {
	return schema.GroupKind{Group: kube.Text(definition, "spec.group"), Kind: kube.Text(definition, "spec.names.kind")}
}

// Serves reports whether a definition serves a version.
func Serves(definition *kube.Object, version string) bool { return served(definition, version) != nil }

func served(definition *kube.Object, name string) *kube.Object {
	for _, version := range kube.Items(kube.Value(definition, "spec.versions")) {
		if version["name"] == name && version["served"] == true {
			return &kube.Object{Object: version}
		}
	}
	return nil
}

// Violations returns the paths at which an object does not fit a definition's schema. It does not evaluate CEL rules.
// With strict, a field that the schema lacks counts too, as it does under server-side apply.
func Violations(definition, obj *kube.Object, strict bool) []string {
	version := served(definition, obj.GroupVersionKind().Version)
	if version == nil {
		return nil
	}
	var root spec.Schema
	// A malformed schema is left to the dry run of the definition itself. The validator would panic at a reference.
	text := kube.JSON(kube.Value(version, "schema.openAPIV3Schema"))
	if text == "null" || strings.Contains(text, `"$ref":"`) || json.Unmarshal([]byte(text), &root) != nil {
		return nil
	}
	content := obj.DeepCopy()
	if kube.Value(version, "subresources.status") != nil {
		kube.Unset(content, "status")
		delete(root.Properties, "status")
	}
	paths := complete(&root, content.Object, "")
	if !strict {
		paths = nil
	}
	for _, err := range validate.NewSchemaValidator(&root, nil, "", strfmt.Default).Validate(content.Object).Errors {
		// Only the path is kept, since the error may quote a value.
		path := "its fields"
		if invalid, ok := errors.AsType[*openapierrors.Validation](err); ok && invalid.Name != "" {
			path = strings.TrimPrefix(invalid.Name, ".")
		}
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// complete drops nulls and fills in defaults, as the server does before it validates. It returns the paths that the schema lacks.
func complete(s *spec.Schema, value any, path string) (unknown []string) {
	switch typed := value.(type) {
	case []any:
		for i := 0; s.Items != nil && s.Items.Schema != nil && i < len(typed); i++ {
			unknown = append(unknown, complete(s.Items.Schema, typed[i], path)...)
		}
	case map[string]any:
		for key, property := range s.Properties {
			if item, set := typed[key]; property.Default != nil && (!set || item == nil && !property.Nullable) {
				typed[key] = runtime.DeepCopyJSONValue(property.Default)
			}
		}
		open, _ := s.Extensions.GetBool("x-kubernetes-preserve-unknown-fields")
		embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource")
		for key, item := range typed {
			property, declared := s.Properties[key]
			if more := s.AdditionalProperties; !declared && more != nil && more.Schema != nil {
				property, declared = *more.Schema, true
			}
			switch {
			case (path == "" || embedded) && slices.Contains([]string{"apiVersion", "kind", "metadata"}, key):
			case item == nil && !property.Nullable:
				delete(typed, key)
			case declared:
				unknown = append(unknown, complete(&property, item, path+key+".")...)
			case !open && s.AdditionalProperties == nil:
				unknown = append(unknown, path+key)
			}
		}
	}
	return unknown
}
