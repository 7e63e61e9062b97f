package main

import (
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

const krewFile = "krew.yaml"

type krewPlugin struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec krewSpec `json:"spec"`
}

type krewSpec struct {
	Version          string         `json:"version"`
	Homepage         string         `json:"homepage"`
	ShortDescription string         `json:"shortDescription"`
	Description      string         `json:"description"`
	Platforms        []krewPlatform `json:"platforms"`
}

type krewPlatform struct {
	Selector struct {
		MatchLabels map[string]string `json:"matchLabels"`
	} `json:"selector"`
	URI    string `json:"uri"`
	SHA256 string `json:"sha256"`
	Bin    string `json:"bin"`
}

// writeKrew describes the archives in out as a kubectl plugin.
func writeKrew(r release, out string) error {
	tag := "v" + r.Version
	plugin := krewPlugin{APIVersion: "krew.googlecontainertools.github.com/v1alpha2", Kind: "Plugin", Spec: krewSpec{
		Version:          tag,
		Homepage:         r.Source,
		ShortDescription: summary,
		Description:      "Shows why a HelmRelease cannot upgrade and the plan that would repair it.\nApproves and aborts the plans of the helm-remediator controller.\n",
	}}
	plugin.Metadata.Name = project
	for _, p := range r.Platforms {
		archive := r.archiveFile(p)
		sum, err := checksum(filepath.Join(out, archive))
		if err != nil {
			return err
		}
		entry := krewPlatform{URI: r.Source + "/releases/download/" + tag + "/" + archive, SHA256: sum, Bin: p.programName()}
		entry.Selector.MatchLabels = map[string]string{"os": p.OS, "arch": p.Arch}
		plugin.Spec.Platforms = append(plugin.Spec.Platforms, entry)
	}
	text, err := yaml.Marshal(plugin)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, krewFile), text, 0o644)
}
