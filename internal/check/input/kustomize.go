package input

import (
	"bytes"
	"fmt"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/helm-remediator/helm-remediator/internal/release"
)

// SizeLimitedFS refuses a file whose YAML aliases would expand beyond the limit, before kustomize expands them.
type SizeLimitedFS struct{ filesys.FileSystem }

// ReadFile implements filesys.FileSystem.
func (b SizeLimitedFS) ReadFile(path string) ([]byte, error) {
	data, err := b.FileSystem.ReadFile(path)
	size := 0
	for document := range bytes.SplitSeq(data, []byte("\n---")) {
		if size += release.ExpandedSize(document); size > release.MaxManifestSize {
			return nil, fmt.Errorf("with its aliases written out, %s is larger than the limit of %d MiB", path, release.MaxManifestSize>>20)
		}
	}
	return data, err
}

// Kustomize runs kustomize with the options that Flux gives it.
func Kustomize(files filesys.FileSystem, dir string) (_ resmap.ResMap, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kustomize has crashed on a malformed object: %v", cause)
		}
	}()
	return krusty.MakeKustomizer(&krusty.Options{LoadRestrictions: types.LoadRestrictionsNone, PluginConfig: types.DisabledPluginConfig()}).Run(files, dir)
}

// Build is Kustomize with YAML as its result.
func Build(files filesys.FileSystem, dir string) (string, error) {
	built, err := Kustomize(files, dir)
	if err != nil {
		return "", err
	}
	text, err := built.AsYaml()
	return string(text), err
}
