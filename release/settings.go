package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"oras.land/oras-go/v2/registry"
)

const (
	project = "helm-remediator"
	module  = "github.com/helm-remediator/helm-remediator"
	summary = "Repair Flux HelmReleases stuck on an immutable field"
)

type platform struct{ OS, Arch string }

func (p platform) String() string { return p.OS + "/" + p.Arch }

var allPlatforms = []platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}, {"windows", "amd64"}}

// settings are what the user typed.
type settings struct{ Version, Registry, Platforms, Source string }

// release holds settings that have been checked.
type release struct {
	Version   string
	Registry  string
	Source    string
	Platforms []platform
}

func (r release) imageRepository() string { return r.Registry + "/" + project }
func (r release) image() string           { return r.imageRepository() + ":" + r.Version }
func (r release) chart() string           { return r.Registry + "/charts/" + project + ":" + r.Version }
func (r release) chartFile() string       { return project + "-" + r.Version + ".tgz" }

func (r release) fileFor(p platform, extension string) string {
	return fmt.Sprintf("%s_%s_%s_%s.%s", project, r.Version, p.OS, p.Arch, extension)
}

func (s settings) parse() (release, error) {
	source := strings.TrimSuffix(cmp.Or(s.Source, "https://"+module), "/")
	platforms, err := parsePlatforms(s.Platforms)
	return release{Version: s.Version, Registry: s.Registry, Source: source, Platforms: platforms},
		errors.Join(checkVersion(s.Version), checkRegistry(s.Registry), err, checkSource(source))
}

// checkVersion admits what is both a chart's version and an image's tag.
func checkVersion(version string) error {
	_, err := semver.StrictNewVersion(version)
	if err != nil || (registry.Reference{Reference: version}).ValidateReferenceAsTag() != nil {
		return fmt.Errorf("VERSION is %q: give a semantic version with no leading v and no +, as in 1.2.3 or 1.2.3-rc.1", version)
	}
	return nil
}

func checkRegistry(text string) error {
	ref, err := registry.ParseReference(text + "/" + project)
	// Container runtimes take any other first part for a user of their default registry.
	isHost := strings.ContainsAny(ref.Registry, ".:") || ref.Registry == "localhost"
	if err != nil || ref.Reference != "" || !isHost || text != strings.ToLower(text) {
		return fmt.Errorf("REGISTRY is %q: give a host with an optional port and path, in lower case and with no scheme, as in registry.example/team", text)
	}
	return nil
}

func checkSource(source string) error {
	if u, err := url.Parse(source); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil {
		return errors.New("SOURCE must be the repository's https URL, with no credentials")
	}
	return nil
}

func parsePlatforms(list string) ([]platform, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(names) == 0 {
		return allPlatforms, nil
	}
	for _, name := range names {
		if !slices.ContainsFunc(allPlatforms, func(p platform) bool { return p.String() == name }) {
			return nil, fmt.Errorf("PLATFORMS has %q: choose from %v", name, allPlatforms)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(allPlatforms), func(p platform) bool { return !slices.Contains(names, p.String()) })
	if !slices.ContainsFunc(chosen, func(p platform) bool { return p.OS == "linux" }) {
		return nil, fmt.Errorf("PLATFORMS is %q: the image needs linux/amd64 or linux/arm64", list)
	}
	return chosen, nil
}
