package source

import (
	"context"
	"fmt"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/getter"
	"helm.sh/helm/v3/pkg/repo"
)

// inRepository returns a chart of a HelmRepository, and the version that it has picked.
func (f *Finder) inRepository(ctx context.Context, wanted *sourcev1.HelmChart) (*Chart, string, error) {
	var source sourcev1.HelmRepository
	if err := f.get(ctx, sourcev1.HelmRepositoryKind, wanted.Namespace, wanted.Spec.SourceRef.Name, &source); err != nil {
		return nil, "", err
	}
	spec, name := source.Spec, wanted.Spec.Chart
	a, err := f.accessTo(ctx, spec.URL, wanted.Namespace, spec.SecretRef, spec.CertSecretRef)
	if err != nil {
		return nil, "", err
	}
	if spec.Type == sourcev1.HelmRepositoryTypeOCI {
		return f.inRegistry(ctx, a, spec.Insecure, name, wanted.Spec.Version)
	}
	client, err := getter.NewHTTPGetter(getter.WithURL(spec.URL), getter.WithTransport(a.transport), getter.WithTimeout(timeout),
		getter.WithBasicAuth(string(a.secret["username"]), string(a.secret["password"])), getter.WithPassCredentialsAll(spec.PassCredentials))
	if err != nil {
		return nil, "", err
	}
	index, err := once(f, "index "+a.key(), func() (*repo.IndexFile, error) {
		body, err := client.Get(a.address.JoinPath("index.yaml").String())
		if err != nil {
			return nil, err
		}
		path, err := f.file(body.Bytes())
		if err != nil {
			return nil, err
		}
		return repo.LoadIndexFile(path)
	})()
	if err != nil {
		return nil, "", a.failed("reading the index", err)
	}
	entry, err := index.Get(name, wanted.Spec.Version)
	if err != nil || len(entry.URLs) == 0 {
		return nil, "", fmt.Errorf("%s has no chart %s of version %s", a.address.Redacted(), name, wanted.Spec.Version)
	}
	address, err := repo.ResolveReferenceURL(spec.URL, entry.URLs[0])
	if err != nil {
		return nil, "", a.failed("finding "+name, err)
	}
	return &Chart{Fetch: once(f, "chart "+address+a.key(), func() (*chart.Chart, error) {
		body, err := client.Get(address)
		if err != nil {
			return nil, a.failed("fetching "+name, err)
		}
		loaded, err := loader.LoadArchive(body)
		return loaded, a.failed("reading "+name, err)
	})}, entry.Version, nil
}
