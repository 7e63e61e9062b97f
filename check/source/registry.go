package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/registry"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// image is a chart's repository in a registry.
type image struct {
	access
	finder *Finder
	client *registry.Client
	name   string
}

// imageAt falls back on the caller's own login, which also stands in for a cloud's workload identity.
func (f *Finder) imageAt(a access, plainHTTP bool, name string) (image, error) {
	client, err := once(f, fmt.Sprint("registry ", a.key(), plainHTTP), func() (*registry.Client, error) {
		options := []registry.ClientOption{
			registry.ClientOptHTTPClient(&http.Client{Transport: a.transport, Timeout: timeout}), registry.ClientOptWriter(io.Discard), registry.ClientOptEnableCache(true),
		}
		if plainHTTP {
			options = append(options, registry.ClientOptPlainHTTP())
		}
		if config := a.secret[corev1.DockerConfigJsonKey]; config != nil {
			file, err := f.logins(config)
			if err != nil {
				return nil, err
			}
			options = append(options, registry.ClientOptCredentialsFile(file))
		}
		return registry.NewClient(append(options, registry.ClientOptBasicAuth(string(a.secret["username"]), string(a.secret["password"])))...)
	})()
	return image{a, f, client, path.Join(a.address.Host, a.address.Path, name)}, err
}

// logins stores only the logins of a Docker configuration: the rest could name programs to run.
func (f *Finder) logins(config []byte) (string, error) {
	var only struct {
		Auths map[string]json.RawMessage `json:"auths"`
	}
	if json.Unmarshal(config, &only) != nil {
		return "", errors.New("the source's " + corev1.DockerConfigJsonKey + " is malformed")
	}
	// What was decoded from JSON encodes again.
	config, _ = json.Marshal(only)
	return f.file(config)
}

func (i image) newest(constraint, filter string) (string, error) {
	matches, err := regexp.Compile(filter)
	if err != nil {
		return "", fmt.Errorf("semverFilter: %w", err)
	}
	tags, err := once(i.finder, "tags "+i.name+i.key(), func() ([]string, error) { return i.client.Tags(i.name) })()
	if err != nil {
		return "", i.failed("listing the versions", err)
	}
	tag, err := registry.GetTagMatchingVersionOrConstraint(slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !matches.MatchString(tag) }), constraint)
	if err != nil {
		return "", fmt.Errorf("%s has no version %s", i.name, constraint)
	}
	return tag, nil
}

// at takes ":tag" or "@digest".
func (i image) at(reference string) *Chart {
	return &Chart{Fetch: once(i.finder, "pull "+i.name+reference+i.key(), func() (*chart.Chart, error) {
		pulled, err := i.client.Pull(i.name + reference)
		if err != nil {
			return nil, i.failed("fetching the chart", err)
		}
		loaded, err := loader.LoadArchive(bytes.NewReader(pulled.Chart.Data))
		return loaded, i.failed("reading the chart", err)
	})}
}

func (f *Finder) inRegistry(a access, plainHTTP bool, name, version string) (*Chart, string, error) {
	i, err := f.imageAt(a, plainHTTP, name)
	if _, inexact := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil && inexact != nil {
		version, err = i.newest(version, "")
	}
	return i.at(":" + version), version, err
}

// artifact returns the chart of an OCIRepository.
func (f *Finder) artifact(ctx context.Context, hr *helmv2.HelmRelease, version string) (*Chart, error) {
	var source sourcev1.OCIRepository
	namespace := cmp.Or(hr.Spec.ChartRef.Namespace, hr.Namespace)
	if err := f.get(ctx, sourcev1.OCIRepositoryKind, namespace, hr.Spec.ChartRef.Name, &source); err != nil {
		return nil, err
	}
	a, err := f.accessTo(ctx, source.Spec.URL, namespace, source.Spec.SecretRef, source.Spec.CertSecretRef)
	if err != nil {
		return nil, err
	}
	i, err := f.imageAt(a, source.Spec.Insecure, "")
	if err != nil {
		return nil, err
	}
	ref := ptr.Deref(source.Spec.Reference, sourcev1.OCIRepositoryRef{})
	if version != "" {
		ref = sourcev1.OCIRepositoryRef{SemVer: version}
	}
	if ref.Digest == "" && ref.SemVer != "" {
		if ref.Tag, err = i.newest(ref.SemVer, ref.SemverFilter); err != nil {
			return nil, err
		}
	}
	if tagged := i.name + ":" + cmp.Or(ref.Tag, "latest"); ref.Digest == "" {
		if ref.Digest, err = once(f, "digest "+tagged+a.key(), func() (string, error) {
			found, err := i.client.Resolve(tagged)
			return found.Digest.String(), i.failed("finding "+tagged, err)
		})(); err != nil {
			return nil, err
		}
	}
	found := i.at("@" + ref.Digest)
	_, sum, _ := strings.Cut(ref.Digest, ":")
	found.Build = sum[:min(len(sum), 12)]
	found.Deployed = ptr.Deref(hr.Status.History.Latest(), helmv2.Snapshot{}).OCIDigest == ref.Digest
	return found, nil
}
