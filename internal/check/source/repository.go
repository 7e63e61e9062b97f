package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/repo"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// picked is the version of a chart that a HelmRepository gives.
type picked struct {
	version string
	fetch   func() (*chart.Chart, error)
}

func (f *Finder) inRepository(ctx context.Context, source *sourcev1.HelmRepository, name, version string) (picked, error) {
	spec := source.Spec
	a, err := f.accessTo(ctx, source, endpoint{spec.URL, spec.Insecure, spec.PassCredentials, spec.SecretRef, spec.CertSecretRef, spec.Timeout})
	if err != nil {
		return picked{}, err
	}
	if spec.Type == sourcev1.HelmRepositoryTypeOCI || a.address.Scheme == "oci" {
		return f.inRegistry(ctx, a, spec.Insecure, name, version)
	}
	index, err := once(f, "index "+a.key(), func() (*repo.IndexFile, error) {
		body, err := a.download(ctx, a.address.JoinPath("index.yaml").String())
		if err != nil {
			return nil, err
		}
		path, err := f.file(body)
		if err != nil {
			return nil, err
		}
		return repo.LoadIndexFile(path)
	})()
	if err != nil {
		return picked{}, a.failed("reading the index", err)
	}
	entry, err := index.Get(name, version)
	if err != nil || len(entry.URLs) == 0 {
		return picked{}, fmt.Errorf("%s has no chart %s of version %s", shown(spec.URL), name, version)
	}
	address, err := repo.ResolveReferenceURL(spec.URL, entry.URLs[0])
	if err != nil {
		return picked{}, a.failed("finding "+name, err)
	}
	return picked{entry.Version, once(f, "chart "+address+a.key(), func() (*chart.Chart, error) {
		body, err := a.download(ctx, address)
		if err != nil {
			return nil, a.failed("fetching "+name, err)
		}
		loaded, err := loader.LoadArchive(bytes.NewReader(body))
		return loaded, a.failed("reading "+name, err)
	})}, nil
}

// download does not use Helm's getter, because that accepts no transport which could keep the credentials to one host.
func (a access) download(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		// The parser's error quotes the URL, which may hold a password.
		return nil, errors.New("the URL is malformed")
	}
	// Some repositories answer only to Helm's user agent.
	request.Header.Set("User-Agent", "Helm/3 "+v1alpha1.Component)
	if user, password := a.secret["username"], a.secret["password"]; len(user) > 0 && len(password) > 0 && (a.passCredentials || originOf(request.URL) == a.transport.home) {
		request.SetBasicAuth(string(user), string(password))
	}
	response, err := a.client().Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", response.Request.URL.Host, response.Status)
	}
	return readAtMost(response.Body)
}
