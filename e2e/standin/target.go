package standin

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A target is where a release lives, and as whom it is written.
type target struct {
	config                            *rest.Config
	name, namespace, storageNamespace string
}

func (p *pass) connect(ctx context.Context) (*target, error) {
	hr, config := p.hr, rest.CopyConfig(p.config)
	if hr.Spec.KubeConfig != nil && hr.Spec.KubeConfig.SecretRef != nil {
		ref, secret := hr.Spec.KubeConfig.SecretRef, &corev1.Secret{}
		err := p.live.Get(ctx, client.ObjectKey{Namespace: hr.Namespace, Name: ref.Name}, secret)
		if err != nil {
			return nil, fmt.Errorf("could not get KubeConfig secret '%s/%s': %w", hr.Namespace, ref.Name, err)
		}
		data := secret.Data[cmp.Or(ref.Key, "value")]
		if ref.Key == "" && data == nil {
			data = secret.Data["value.yaml"]
		}
		if config, err = clientcmd.RESTConfigFromKubeConfig(data); err != nil {
			return nil, err
		}
	}
	if hr.Spec.KubeConfig != nil && hr.Spec.KubeConfig.ConfigMapRef != nil {
		var err error
		if config, err = p.federate(ctx); err != nil {
			return nil, err
		}
	}
	if account := hr.Spec.ServiceAccountName; account != "" {
		config.Impersonate.UserName = "system:serviceaccount:" + hr.Namespace + ":" + account
	}
	return &target{config, ReleaseName(hr), hr.GetReleaseNamespace(), hr.GetStorageNamespace()}, nil
}

// federate knows the generic provider with a service account, and no other.
func (p *pass) federate(ctx context.Context) (*rest.Config, error) {
	var source corev1.ConfigMap
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: p.hr.Namespace, Name: p.hr.Spec.KubeConfig.ConfigMapRef.Name}, &source); err != nil {
		return nil, err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: source.Namespace, Name: source.Data["serviceAccountName"]}}
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: strings.Fields(source.Data["audiences"])}}
	err := p.client.SubResource("token").Create(ctx, account, token)
	return &rest.Config{Host: source.Data["address"], BearerToken: token.Status.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(source.Data["ca.crt"])}}, err
}

// serveProxy starts the loopback server through which Helm reaches the cluster. It supplies two
// things that Helm's library offers and its program does not: the field manager's name, and a
// storage namespace apart from the release's.
func (t *target) serveProxy() (*httptest.Server, error) {
	upstream, err := url.Parse(t.config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(t.config)
	if err != nil {
		return nil, err
	}
	return httptest.NewServer(&httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // Helm drops its watches as it exits
		Rewrite: func(r *httputil.ProxyRequest) {
			if query := r.Out.URL.Query(); query.Get("fieldManager") == "helm" {
				query.Set("fieldManager", fieldManager)
				r.Out.URL.RawQuery = query.Encode()
			}
			r.Out.Header.Set("User-Agent", fieldManager)
			if name, ok := strings.CutPrefix(r.Out.URL.Path, secretsPath(t.namespace)); ok && forStorage(r.Out, name) {
				r.Out.URL.Path = secretsPath(t.storageNamespace) + name
			}
			r.SetURL(upstream)
		},
	}), nil
}

func secretsPath(namespace string) string { return "/api/v1/namespaces/" + namespace + "/secrets" }

// forStorage tells a request for Helm's own Secrets from one for the chart's.
func forStorage(r *http.Request, name string) bool {
	if r.Method != http.MethodPost {
		return strings.HasPrefix(name, "/sh.helm.release.v1.") || strings.Contains(r.URL.Query().Get("labelSelector"), "owner=helm")
	}
	body, _ := io.ReadAll(r.Body) // a short body fails upstream
	r.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte("helm.sh/release.v1"))
}
