// Package flags reads helm-controller's flags and feature gates from its Deployments.
package flags

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// Name is the name of a flag, without its dashes, or of a feature gate.
type Name string

// These flags and feature gates change the account that helm-controller acts as, or what an upgrade does.
const (
	DefaultServiceAccount           Name = "default-service-account"
	DefaultKubeConfigServiceAccount Name = "default-kubeconfig-service-account"
	InsecureKubeConfigTLS           Name = "insecure-kubeconfig-tls"
	NoCrossNamespaceRefs            Name = "no-cross-namespace-refs"

	AllowDNSLookups            Name = "AllowDNSLookups"
	DefaultToRetryOnFailure    Name = "DefaultToRetryOnFailure"
	DisableChartDigestTracking Name = "DisableChartDigestTracking"
	UseHelm3Defaults           Name = "UseHelm3Defaults"
)

// On is the value of a boolean flag or a feature gate that is on. Anything that is off or unset has the empty value.
const On = "true"

var (
	accountFlags = []Name{DefaultServiceAccount, DefaultKubeConfigServiceAccount}
	boolFlags    = []Name{InsecureKubeConfigTLS, NoCrossNamespaceRefs}
	featureGates = []Name{AllowDNSLookups, DefaultToRetryOnFailure, DisableChartDigestTracking, UseHelm3Defaults}
)

// String names a flag or a gate as messages do.
func (n Name) String() string {
	if string(n) == strings.ToLower(string(n)) {
		return "--" + string(n)
	}
	return "feature gate " + string(n)
}

// Set holds the flags of the helm-controller Deployments that serve one release.
type Set struct {
	// Warning says why the flags could not be read, and what is assumed instead. It names no release.
	Warning string

	deployments []*deployment
	// fromOtherShards is set if the release's own helm-controller was not found, and other shards stand in for it.
	fromOtherShards bool
}

// DoubtError says why a flag's value cannot be determined, although helm-controller has been found.
type DoubtError string

func (e DoubtError) Error() string { return string(e) }

// Value returns a flag's value, or a DoubtError.
func (s Set) Value(name Name) (string, error) {
	// Only the service account is taken from another shard, since that is safer than using our own rights. For the
	// other flags, the defaults are as safe a guess.
	if len(s.deployments) == 0 || s.fromOtherShards && name != DefaultServiceAccount {
		return "", nil
	}
	first := s.deployments[0]
	for _, d := range s.deployments {
		if why := d.unknown[name]; why != "" {
			return "", DoubtError(fmt.Sprintf("helm-controller's %s cannot be read from Deployment %s: %s", name, d.key, why))
		}
		if d.values[name] != first.values[name] {
			return "", DoubtError(fmt.Sprintf("Two helm-controllers may serve this release, and they disagree on %s: Deployment %s has %s, and Deployment %s has %s",
				name, first.key, describe(first.values[name]), d.key, describe(d.values[name])))
		}
	}
	return first.values[name], nil
}

// Renderer is what decides how a helm-controller renders a chart.
type Renderer struct {
	// Version is nil if the image does not show it.
	Version *semver.Version
	// Helm3Defaults is the feature gate UseHelm3Defaults.
	Helm3Defaults bool
}

// IsHelm3 reports whether helm-controller has Helm 3. If its version is not known, the answer is otherwise.
func (r Renderer) IsHelm3(otherwise bool) bool {
	if r.Version == nil {
		return otherwise
	}
	return r.Version.LessThan(semver.New(1, 5, 0, "", ""))
}

// Renderer returns the zero value for whatever cannot be determined.
func (s Set) Renderer() Renderer {
	gate, _ := s.Value(UseHelm3Defaults)
	r := Renderer{Helm3Defaults: gate == On}
	for i, d := range s.deployments {
		if d.version == nil || i > 0 && !d.version.Equal(r.Version) {
			r.Version = nil
			break
		}
		r.Version = d.version
	}
	return r
}

func describe(value string) string {
	switch value {
	case "":
		return "it unset"
	case On:
		return "it on"
	}
	return fmt.Sprintf("it set to %q", value)
}
