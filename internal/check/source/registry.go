package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/helmpath"
	"helm.sh/helm/v3/pkg/registry"
	corev1 "k8s.io/api/core/v1"
	"oras.land/oras-go/v2/content"
	oras "oras.land/oras-go/v2/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// image is a repository in a registry.
type image struct {
	access
	finder *Finder
	remote *remote.Repository
	name   string
}

func (f *Finder) imageAt(a access, plainHTTP bool, name string) (image, error) {
	i := image{access: a, finder: f, name: path.Join(a.address.Host, a.address.Path, name)}
	var err error
	if i.remote, err = remote.NewRepository(i.name); err != nil {
		return i, fmt.Errorf("%s is not a repository in a registry: %w", i.name, err)
	} else if i.remote.Reference.Registry != a.address.Host {
		return i, fmt.Errorf("the chart's name %q leads out of the registry %s", name, a.address.Host)
	}
	i.remote.PlainHTTP = plainHTTP
	i.remote.Client, err = once(f, "login "+a.key(), func() (*auth.Client, error) {
		login, err := f.login(a)
		return &auth.Client{Client: a.client(), Cache: auth.NewCache(), Credential: login}, err
	})()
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
		return loginAt(a.address.Host, store), err
	}
	if !a.ownLogin {
		return nil, nil
	}
	helms, err := credentials.NewStore(helmpath.ConfigPath(registry.CredentialsFileBasename), credentials.StoreOptions{})
	if err != nil {
		return nil, err
	}
	dockers, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	return loginAt(a.address.Host, credentials.NewStoreWithFallbacks(helms, dockers)), err
}

// loginAt looks a login up by the URL's host, as Flux does. Docker keeps the one for its own registry under another name.
func loginAt(host string, store credentials.Store) auth.CredentialFunc {
	return func(ctx context.Context, asking string) (auth.Credential, error) {
		if asking != (oras.Reference{Registry: host}).Host() {
			return auth.EmptyCredential, nil
		}
		if login, err := store.Get(ctx, host); err != nil || login != auth.EmptyCredential {
			return login, err
		}
		return credentials.Credential(store)(ctx, asking)
	}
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

// newest returns the newest matching tag as the registry spells it. The kinds of source differ in how they read a tag as a version.
func (i image) newest(ctx context.Context, constraint, filter string, asVersion func(tag string) string) (tag string, _ error) {
	matches, err := regexp.Compile(filter)
	if err != nil {
		return "", fmt.Errorf("semverFilter: %w", err)
	}
	allowed, err := semver.NewConstraint(constraint)
	if err != nil {
		return "", fmt.Errorf("version %s: %w", constraint, err)
	}
	tags, err := once(i.finder, "tags "+i.name+i.key(), func() ([]string, error) { return oras.Tags(ctx, i.remote) })()
	if err != nil {
		return "", i.failed("listing the versions", err)
	}
	var best *semver.Version
	for _, candidate := range tags {
		version, err := semver.StrictNewVersion(asVersion(candidate))
		if err == nil && matches.MatchString(candidate) && allowed.Check(version) && (best == nil || version.GreaterThan(best)) {
			best, tag = version, candidate
		}
	}
	if best == nil {
		return "", fmt.Errorf("%s has no version %s", i.name, constraint)
	}
	return tag, nil
}

// layer returns the first layer of an artifact that has one of the media types. An empty type matches any layer.
func (i image) layer(ctx context.Context, reference string, mediaTypes ...string) ([]byte, error) {
	described, body, err := i.remote.FetchReference(ctx, reference)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	if described.Size > maxManifest {
		return nil, errors.New("its manifest is too large")
	}
	var manifest ocispec.Manifest
	text, err := content.ReadAll(body, described)
	if err == nil {
		err = json.Unmarshal(text, &manifest)
	}
	if err != nil {
		return nil, err
	}
	for _, layer := range manifest.Layers {
		if mediaTypes[0] != "" && !slices.Contains(mediaTypes, layer.MediaType) {
			continue
		} else if layer.Size > maxBytes {
			return nil, errTooLarge
		}
		return content.FetchAll(ctx, i.remote.Blobs(), layer)
	}
	return nil, fmt.Errorf("it has no layer of the type %q", mediaTypes[0])
}

// maxManifest is the size that registries are asked to accept.
const maxManifest = 4 << 20

func (f *Finder) inRegistry(ctx context.Context, a access, plainHTTP bool, name, version string) (picked, error) {
	i, err := f.imageAt(a, plainHTTP, name)
	if _, inexact := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err == nil && inexact != nil {
		// Helm leaves out the tags that begin with v.
		version, err = i.newest(ctx, version, "", strings.NewReplacer("_", "+").Replace)
	}
	if err != nil {
		return picked{}, err
	}
	tag := strings.ReplaceAll(version, "+", "_")
	return picked{strings.ReplaceAll(version, "_", "+"), once(f, "pull "+i.name+":"+tag+i.key(), func() (*chart.Chart, error) {
		archive, err := i.layer(ctx, tag, registry.ChartLayerMediaType, registry.LegacyChartLayerMediaType)
		if err != nil {
			return nil, i.failed("fetching the chart", err)
		}
		loaded, err := loader.LoadArchive(bytes.NewReader(archive))
		return loaded, i.failed("reading the chart", err)
	})}, nil
}
