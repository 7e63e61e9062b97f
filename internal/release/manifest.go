package release

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Parse splits a manifest into objects, and gives the release's namespace to those that name none.
// Its errors never quote the text, which holds Secrets.
func Parse(manifest, namespace string) ([]*unstructured.Unstructured, error) {
	return parse(manifest, namespace, false)
}

// Pick is Parse for a file that may hold other things too. It leaves out what has no kind.
func Pick(text string) ([]*unstructured.Unstructured, error) { return parse(text, "", true) }

func parse(manifest, namespace string, lenient bool) ([]*unstructured.Unstructured, error) {
	if len(manifest) > MaxManifestSize {
		return nil, UnusableError(fmt.Sprintf("the manifest is larger than the limit of %d MiB", MaxManifestSize>>20))
	}
	var objects []*unstructured.Unstructured
	documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest)))
	for number, size := 1, 0; ; number++ {
		text, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		size += ExpandedSize(text)
		if size > MaxManifestSize {
			return nil, UnusableError(fmt.Sprintf("with its aliases written out, the manifest is larger than the limit of %d MiB", MaxManifestSize>>20))
		}
		var value any
		if err == nil {
			err = yaml.Unmarshal(text, &value)
		}
		content, isMapping := value.(map[string]any)
		if err != nil || value != nil && !isMapping && !lenient {
			return nil, UnusableError(fmt.Sprintf("document %d of the manifest is not a YAML mapping", number))
		}
		if len(content) == 0 || isPullNotice(content) || lenient && content["kind"] == nil {
			continue
		}
		for _, obj := range flatten(content) {
			if obj.GetKind() == "" || obj.GetAPIVersion() == "" {
				return nil, UnusableError(fmt.Sprintf("document %d of the manifest lacks a kind or an apiVersion", number))
			}
			if obj.GetNamespace() == "" {
				obj.SetNamespace(namespace)
			}
			objects = append(objects, obj)
		}
	}
}

// isPullNotice recognises what `helm template` prints before a chart from a registry.
func isPullNotice(content map[string]any) bool {
	return content["Pulled"] != nil && content["kind"] == nil
}

func flatten(content map[string]any) []*unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: content}
	items, isList := content["items"]
	if !isList || !strings.HasSuffix(obj.GetKind(), "List") {
		return []*unstructured.Unstructured{obj}
	}
	var objects []*unstructured.Unstructured
	list, _ := items.([]any)
	for _, item := range list {
		inner, _ := item.(map[string]any)
		objects = append(objects, flatten(inner)...)
	}
	return objects
}
