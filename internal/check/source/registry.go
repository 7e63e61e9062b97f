package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/helmpath"
	"helm.sh/helm/v3/pkg/registry"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	oras "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// image is a chart's repository in a registry.
type image struct {
	access
	finder *Finder
	client *registry.Client
	tags   *remote.Repository
	name   string
}

func (f *Finder) imageAt(a access, plainHTTP bool, name string) (image, error) {
	i := image{access: a, finder: f, name: path.Join(a.address.Host, a.address.Path, name)}
	var err error
	if i.tags, err = remote.NewRepository(i.name); err != nil {
		return i, fmt.Errorf("%s is not a repository in a registry: %w", i.name, err)
	} else if i.tags.Reference.Registry != a.address.Host {
		return i, fmt.Errorf("the chart's name %q leads out of the registry %s", name, a.address.Host)
	}
	authorised, err := once(f, "login "+a.key(), func() (*auth.Client, error) {
		login, err := f.login(a)
		return &auth.Client{Client: a.client(), Cache: auth.NewCache(), Credential: login}, err
	})()
	if err != nil {
		return i, err
	}
	i.tags.Client, i.tags.PlainHTTP = authorised, plainHTTP
	options := []registry.ClientOption{registry.ClientOptAuthorizer(*authorised), registry.ClientOptWriter(io.Discard)}
	if plainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	i.client, err = registry.NewClient(options...)
	return i, err
}

// login returns the source's login, or else the user's own, which also stands in for a cloud's workload identity. It returns nil for none.
func (f *Finder) login(a access) (auth.CredentialFunc, error) {
	if user := a.secret["username"]; user != nil {
		return auth.StaticCredential(a.address.Host, auth.Credential{Username: string(user), Password: string(a.secret["password"])}), nil
	}
	if config := a.secret[corev1.DockerConfigJsonKey]; config != nil {
		file, err := f.logins(config)
		if err != nil {
			return nil, err
		}
		store, err := credentials.NewFileStore(file)
		return credentials.Credential(store), err
	}
	if !a.ownLogin {
		return nil, nil
	}
	helms, err := credentials.NewStore(helmpath.ConfigPath(registry.CredentialsFileBasename), credentials.StoreOptions{})
	if err != nil {
		return nil, err
	}
	dockers, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	return credentials.Credential(credentials.NewStoreWithFallbacks(helms, dockers)), err
}

// logins stores only the logins of a Docker configuration: the rest could name programs to run.
func (f *Finder) logins(config []byte) (string, error) {
	var only struct {
		Auths map[string]json.RawMessage `json:"auths"`
	}
	if json.Unmarshal(config, &only) != nil {
		return "", errors.New("the source's " + corev1.DockerConfigJsonKey + " is malformed")
	}
	// Encoding cannot fail, because the value was decoded from JSON.
	config, _ = json.Marshal(only)
	return f.file(config)
}

// newest returns the newest matching tag as the registry spells it. Helm's own list leaves out those that begin with v.
func (i image) newest(ctx context.Context, constraint, filter string) (tag string, _ error) {
	matches, err := regexp.Compile(filter)
	if err != nil {
		return "", fmt.Errorf("semverFilter: %w", err)
	}
	allowed, err := semver.NewConstraint(constraint)
	if err != nil {
		return "", fmt.Errorf("version %s: %w", constraint, err)
	}
	tags, err := once(i.finder, "tags "+i.name+i.key(), func() ([]string, error) { return oras.Tags(ctx, i.tags) })()
	if err != nil {
		return "", i.failed("listing the versions", err)
	}
	var best *semver.Version
	for _, candidate := range tags {
		version, err := semver.StrictNewVersion(strings.TrimPrefix(strings.ReplaceAll(candidate, "_", "+"), "v"))
		if err == nil && matches.MatchString(candidate) && allowed.Check(version) && (best == nil || version.GreaterThan(best)) {
			best, tag = version, candidate
		}
	}
	if best == nil {
		return "", fmt.Errorf("%s has no version %s", i.name, constraint)
	}
	return tag, nil
}

// at returns the chart at a reference, which is ":tag" or "@digest".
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

func (f *Finder) inRegistry(ctx context.Context, a access, plainHTTP bool, name, version string) (*Chart, string, error) {
	i, err := f.imageAt(a, plainHTTP, name)
	if _, inexact := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil && inexact != nil {
		version, err = i.newest(ctx, version, "")
	}
	return i.at(":" + version), strings.ReplaceAll(version, "_", "+"), err
}

// artifact returns the chart of an OCIRepository.
func (f *Finder) artifact(ctx context.Context, hr *helmv2.HelmRelease, version string) (*Chart, error) {
	var source sourcev1.OCIRepository
	namespace := cmp.Or(hr.Spec.ChartRef.Namespace, hr.Namespace)
	if err := f.get(ctx, sourcev1.OCIRepositoryKind, namespace, hr.Spec.ChartRef.Name, &source); err != nil {
		return nil, err
	}
	a, err := f.accessTo(ctx, &source, endpoint{URL: source.Spec.URL, Insecure: source.Spec.Insecure, SecretRef: source.Spec.SecretRef, CertSecretRef: source.Spec.CertSecretRef})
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
		if ref.Tag, err = i.newest(ctx, ref.SemVer, ref.SemverFilter); err != nil {
			return nil, err
		}
	}
	if tagged := i.name + ":" + cmp.Or(ref.Tag, "latest"); ref.Digest == "" {
		if ref.Digest, err = once(f, "digest "+tagged+a.key(), func() (string, error) {
			found, err := i.tags.Resolve(ctx, cmp.Or(ref.Tag, "latest"))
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
