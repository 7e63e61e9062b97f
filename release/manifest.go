package main

import (
	"errors"
	"os"
	"path/filepath"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

// writeManifest renders the default install in the directory config, with the release's image.
func writeManifest(r release, config, out string) (err error) {
	dir, err := os.MkdirTemp("", "overlay")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	overlay, err := yaml.Marshal(types.Kustomization{
		Resources: []string{"config/default"},
		Images:    []types.Image{{Name: project, NewName: r.imageRepository(), NewTag: r.Version}},
		// The namespace and the CRD first, for one kubectl apply.
		SortOptions: &types.SortOptions{Order: types.LegacySortOrder},
	})
	if err != nil {
		return err
	}
	err = errors.Join(os.CopyFS(filepath.Join(dir, "config"), os.DirFS(config)), os.WriteFile(filepath.Join(dir, "kustomization.yaml"), overlay, 0o644))
	if err != nil {
		return err
	}
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified
	objects, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return err
	}
	text, err := objects.AsYaml()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, "install.yaml"), text, 0o644)
}
