package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// The input is a commit that nobody may have read yet. So it must never decide where the cluster's credentials are sent.
// Only a source that is already in the cluster decides that.

// endpoint is the part of a source's spec that says where credentials go. All kinds name these fields alike.
type endpoint struct {
	URL             string                     `json:"url"`
	Insecure        bool                       `json:"insecure"`
	PassCredentials bool                       `json:"passCredentials"`
	SecretRef       *meta.LocalObjectReference `json:"secretRef"`
	CertSecretRef   *meta.LocalObjectReference `json:"certSecretRef"`
	Timeout         *metav1.Duration           `json:"timeout"`
}

// origin is a scheme, a host and a port.
type origin string

func originOf(address *url.URL) origin {
	port := cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443", "ssh": "22"}[address.Scheme])
	return origin(address.Scheme + "://" + strings.ToLower(address.Hostname()) + ":" + port)
}

// origin is where the first request goes, or "" if the URL is malformed.
func (e endpoint) origin() origin {
	address, err := url.Parse(e.URL)
	if err != nil {
		return ""
	}
	if address.Scheme == "oci" {
		address.Scheme = "https"
		if e.Insecure {
			address.Scheme = "http"
		}
	}
	return originOf(address)
}

func (e endpoint) uses(secret string) bool {
	return e.SecretRef != nil && e.SecretRef.Name == secret || e.CertSecretRef != nil && e.CertSecretRef.Name == secret
}

// clusterHas reports whether a source that the cluster has in a namespace matches. It asks for the source of the same
// name first, which needs no right to list.
func (f *Finder) clusterHas(ctx context.Context, source client.Object, matches func(endpoint) bool) (bool, error) {
	live, err := f.Cluster.LiveLike(ctx, source)
	if client.IgnoreNotFound(err) != nil {
		return false, err
	}
	if err == nil && matches(endpointOf(live)) {
		return true, nil
	}
	for _, kind := range []string{sourcev1.HelmRepositoryKind, sourcev1.OCIRepositoryKind, sourcev1.GitRepositoryKind} {
		all, err := once(f, "sources "+kind+" "+source.GetNamespace(), func() (all []endpoint, _ error) {
			sources, err := f.Cluster.LiveSources(ctx, kind, source.GetNamespace())
			for i := range sources {
				all = append(all, endpointOf(&sources[i]))
			}
			return all, err
		})()
		if err != nil && !apierrors.IsForbidden(err) {
			return false, err
		}
		if slices.ContainsFunc(all, matches) {
			return true, nil
		}
	}
	return false, nil
}

func endpointOf(source *kube.Object) endpoint {
	var decoded struct{ Spec endpoint }
	if input.Decode(source, &decoded) != nil {
		return endpoint{}
	}
	return decoded.Spec
}

// clusterCredentials returns the cluster's Secret, and reports whether the given one has the same credentials.
// One in the input may, if a pipeline has decrypted it.
func (f *Finder) clusterCredentials(ctx context.Context, secret *corev1.Secret) (data map[string][]byte, same bool) {
	var live corev1.Secret
	if err := f.Cluster.Live(ctx, client.ObjectKeyFromObject(secret), &live); err != nil {
		return nil, !apierrors.IsNotFound(err)
	}
	return live.Data, slices.ContainsFunc(credentialKeys, func(key string) bool {
		return len(secret.Data[key]) > 0 && bytes.Equal(secret.Data[key], live.Data[key])
	})
}

// mayCopyCredentials reports whether a Secret has a login that a Kustomization or a chart has made. Either may have
// filled it in from any Secret of the cluster.
func (f *Finder) mayCopyCredentials(secret *corev1.Secret) bool {
	next, changes := f.Cluster.Change(input.ID{Kind: schema.GroupKind{Kind: "Secret"}, ObjectKey: client.ObjectKeyFromObject(secret)})
	has := func(key string) bool { return len(secret.Data[key]) > 0 }
	return changes && !next.IsFile && (has("username") || slices.ContainsFunc(credentialKeys, has))
}

// credentialKeys are those of a Secret's keys that prove who is asking.
var credentialKeys = []string{"password", "bearerToken", "identity", "keyFile", corev1.DockerConfigJsonKey, corev1.TLSPrivateKeyKey}

// originTransport keeps credentials from following a redirect or a link to another origin.
type originTransport struct {
	home origin
	// identified presents the client certificate, and anonymous does not.
	identified, anonymous http.RoundTripper
}

func (c originTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	first, to := request, originOf(request.URL)
	for first.Response != nil {
		first = first.Response.Request
	}
	// Go's client keeps the header for another port, another scheme or a subdomain.
	if originOf(first.URL) != to && !isUpgrade(first.URL, request.URL) || request.URL.Scheme != "https" && strings.HasPrefix(string(c.home), "https:") {
		if request.Body != nil && request.Body != http.NoBody {
			return nil, errors.Join(errors.New("a login is not passed on to "+string(to)), request.Body.Close())
		}
		request = request.Clone(request.Context())
		request.Header.Del("Authorization")
	}
	if to == c.home {
		return c.identified.RoundTrip(request)
	}
	return c.anonymous.RoundTrip(request)
}

// isUpgrade reports whether a host has redirected a request from HTTP to its own HTTPS.
func isUpgrade(from, to *url.URL) bool {
	return from.Scheme == "http" && to.Scheme == "https" && from.Port() == "" && strings.EqualFold(from.Host, to.Host)
}
