// Package flags reads helm-controller's flags and feature gates from its Deployments.
package flags

import (
	"fmt"
	"strings"
)

// Name is that of a flag, without its dashes, or of a feature gate.
type Name string

// The flags and gates that change who helm-controller acts as, or what an upgrade does.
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

// On is the value of a switch or a gate that is on. One that is off has the empty value, as has a flag that is not set.
const On = "true"

var (
	accounts = []Name{DefaultServiceAccount, DefaultKubeConfigServiceAccount}
	switches = []Name{InsecureKubeConfigTLS, NoCrossNamespaceRefs}
	gates    = []Name{AllowDNSLookups, DefaultToRetryOnFailure, DisableChartDigestTracking, UseHelm3Defaults}
)

// String names a flag or a gate as messages do.
func (n Name) String() string {
	if string(n) == strings.ToLower(string(n)) {
		return "--" + string(n)
	}
	return "feature gate " + string(n)
}

// Set is the flags of the Deployments that serve one release.
type Set struct {
	// Warning says why they could not be read, and what stands in for them. It names no release.
	Warning string

	deployments []*deployment
	// borrowed is set if the Deployments are other shards', since the release's own has not been found.
	borrowed bool
}

// DoubtError says why it cannot be told what a flag is, although helm-controller has been found.
type DoubtError string

func (e DoubtError) Error() string { return string(e) }

// Value returns a flag's value, or a DoubtError.
func (s Set) Value(name Name) (string, error) {
	// Another shard's account is a safer guess than our own rights. Its other flags are no safer than the defaults.
	if len(s.deployments) == 0 || s.borrowed && name != DefaultServiceAccount {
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

func describe(value string) string {
	switch value {
	case "":
		return "it unset"
	case On:
		return "it on"
	}
	return fmt.Sprintf("it set to %q", value)
}
