package source

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/registry"
	"k8s.io/utils/ptr"
)

func (f *Finder) imageOf(ctx context.Context, source *sourcev1.OCIRepository) (image, error) {
	spec := source.Spec
	a, err := f.accessTo(ctx, source, endpoint{URL: spec.URL, Insecure: spec.Insecure, SecretRef: spec.SecretRef, CertSecretRef: spec.CertSecretRef, Timeout: spec.Timeout})
	if err != nil {
		return image{}, err
	}
	return f.imageAt(a, spec.Insecure, "")
}

// ociRevision asks the registry what an OCIRepository's reference names now.
func (f *Finder) ociRevision(ctx context.Context, source *sourcev1.OCIRepository) (string, error) {
	ref := ptr.Deref(source.Spec.Reference, sourcev1.OCIRepositoryRef{})
	if ref.Digest != "" {
		return ref.Digest, nil
	}
	i, err := f.imageOf(ctx, source)
	if err == nil && ref.SemVer != "" {
		ref.Tag, err = i.newest(ctx, ref.SemVer, ref.SemverFilter, func(tag string) string {
			if source.GetLayerMediaType() == registry.ChartLayerMediaType {
				tag = strings.ReplaceAll(tag, "_", "+")
			}
			return strings.TrimPrefix(tag, "v")
		})
	}
	if err != nil {
		return "", err
	}
	tag := cmp.Or(ref.Tag, "latest")
	return once(f, "digest "+i.name+":"+tag+i.key(), func() (string, error) {
		found, err := i.remote.Resolve(ctx, tag)
		return tag + "@" + found.Digest.String(), i.failed("finding "+i.name+":"+tag, err)
	})()
}

// oci serves an OCIRepository at a revision, or else at what its reference names.
func (w walk) oci(ctx context.Context, source *sourcev1.OCIRepository, revision string) (s served, err error) {
	if c := w.checkoutFor(source); c != nil {
		s = served{c.files, "sha256:" + c.files.id()}
	} else if s, err = w.pull(ctx, source, revision); err != nil {
		return s, err
	}
	if source.GetLayerOperation() != sourcev1.OCILayerCopy {
		s.tree, err = w.archive(s.tree, source.Spec.Ignore)
	}
	return s, err
}

func (f *Finder) pull(ctx context.Context, source *sourcev1.OCIRepository, revision string) (s served, err error) {
	if s.revision = revision; revision == "" {
		if s.revision, err = f.ociRevision(ctx, source); err != nil {
			return s, err
		}
	}
	i, err := f.imageOf(ctx, source)
	if err != nil {
		return s, err
	}
	digest, mediaType := s.revision[strings.LastIndex(s.revision, "@")+1:], source.GetLayerMediaType()
	s.tree, err = once(f, fmt.Sprint("artifact ", i.name, "@", digest, " ", mediaType, i.key()), func() (*tree, error) {
		files := newTree()
		layer, err := i.layer(ctx, digest, mediaType)
		if err == nil {
			err = files.untar(".", bytes.NewReader(layer))
		}
		return files, i.failed("fetching the artifact", err)
	})()
	return s, err
}

// inOCIRepository finds the chart that an OCIRepository is. A version from the command line replaces its reference.
func (f *Finder) inOCIRepository(ctx context.Context, ref Ref, last helmv2.Snapshot, version string) (*Chart, error) {
	w, source := f.walk(), &sourcev1.OCIRepository{}
	if err := f.get(ctx, ref, source); err != nil {
		return nil, err
	}
	if version != "" {
		source.Spec.Reference = &sourcev1.OCIRepositoryRef{SemVer: version}
	}
	revision, err := f.keptRevision(ctx, ref, source)
	c := w.checkoutFor(source)
	if c != nil {
		revision = "sha256:" + c.files.id()
	} else if err == nil && revision == "" {
		revision, err = f.ociRevision(ctx, source)
	}
	if err != nil {
		return nil, about(ref, err)
	}
	return &Chart{Build: short(revision), BuildIsDigest: true, Deployed: checksum(last.OCIDigest) == checksum(revision), Fetch: func() (loaded *chart.Chart, err error) {
		files, err := w.oci(ctx, source, revision)
		if err == nil && c != nil && files.files["Chart.yaml"].isRegular() {
			// The checkout is the folder that Helm will package.
			loaded, err = f.chartAt(files.tree, ".")
		} else if err == nil {
			loaded, err = f.asChart(files.tree)
		}
		return loaded, about(ref, err)
	}}, nil
}
