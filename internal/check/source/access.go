package source

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const timeout = 2 * time.Minute

// access holds the address, the credentials and the transport for one source.
type access struct {
	address *url.URL
	// secret and pems hold the credentials that may be sent to the address, if there are any.
	secret, pems map[string][]byte
	// passCredentials is set if the password also goes to the other hosts that the index names.
	passCredentials bool
	// ownLogin is set if the caller's own login to a registry may be used.
	ownLogin bool
	// withheld names the Secrets whose credentials must not be sent to this address.
	withheld  []string
	transport originTransport
}

// accessTo decides which credentials may be used for a source as it will be after the merge.
func (f *Finder) accessTo(ctx context.Context, source client.Object, to endpoint) (a access, err error) {
	if a.address, err = url.Parse(to.URL); err != nil {
		// The parser's error quotes the URL, which may hold a password.
		return a, errors.New("the source's URL is malformed")
	}
	home := to.origin()
	allowed := func(matches func(endpoint) bool) bool {
		has, failed := f.clusterHas(ctx, source, func(live endpoint) bool { return live.origin() == home && matches(live) })
		err = cmp.Or(err, failed)
		return has
	}
	read := func(ref *meta.LocalObjectReference) (data map[string][]byte, fromCluster bool) {
		var secret corev1.Secret
		if ref == nil || err != nil {
			return nil, false
		}
		if err = f.get(ctx, "Secret", source.GetNamespace(), ref.Name, &secret); err != nil {
			return nil, false
		}
		fromCluster = f.holdsClusterCredentials(ctx, &secret)
		if fromCluster && !allowed(func(live endpoint) bool { return live.uses(ref.Name) }) {
			a.withheld = append(a.withheld, "Secret "+source.GetNamespace()+"/"+ref.Name)
			// A certificate authority is not a credential, so it may still be used.
			return map[string][]byte{"ca.crt": secret.Data["ca.crt"], "caFile": secret.Data["caFile"]}, true
		}
		return secret.Data, fromCluster
	}
	var fromCluster bool
	a.secret, fromCluster = read(to.SecretRef)
	a.pems, _ = read(to.CertSecretRef)
	// Another path on the same host may serve anybody's index.
	a.passCredentials = to.PassCredentials && (!fromCluster || allowed(func(live endpoint) bool {
		return live.PassCredentials && live.URL == to.URL && live.uses(to.SecretRef.Name)
	}))
	a.ownLogin = !to.Insecure || allowed(func(endpoint) bool { return true })
	if err != nil {
		return a, err
	}
	a.transport, err = a.transportTo(home)
	return a, err
}

func (a access) transportTo(home origin) (_ originTransport, err error) {
	anonymous := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, DisableCompression: true}
	// Older sources have the certificate authority among their credentials.
	if config, authority := anonymous.TLSClientConfig, slices.Concat(a.pems["ca.crt"], a.secret["caFile"]); len(authority) > 0 {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(authority) {
			return originTransport{}, errors.New("the source's certificate authority is not in PEM format")
		}
	}
	identified := anonymous
	if len(a.pems[corev1.TLSCertKey]) > 0 {
		pair, err := tls.X509KeyPair(a.pems[corev1.TLSCertKey], a.pems[corev1.TLSPrivateKeyKey])
		if err != nil {
			return originTransport{}, fmt.Errorf("the source's client certificate: %w", err)
		}
		identified = anonymous.Clone()
		identified.TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	return originTransport{home, identified, anonymous}, nil
}

func (a access) client() *http.Client { return &http.Client{Transport: a.transport, Timeout: timeout} }

// failed rewrites a request's error so that it holds no password, and is not mistaken for an error of the cluster.
func (a access) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	text := fmt.Sprintf("%s from %s: %s", what, a.address.Redacted(), strings.ReplaceAll(err.Error(), a.address.String(), a.address.Redacted()))
	if len(a.withheld) > 0 {
		text += fmt.Sprintf(". The credentials in %s were not sent, because no source in the cluster sends them to %s. "+
			"Merge the source first, or pass the chart with --chart", strings.Join(slices.Compact(a.withheld), " and "), a.transport.home)
	}
	return errors.New(text)
}

// file stores data for a client that takes only a path.
func (f *Finder) file(data []byte) (string, error) {
	file, err := os.CreateTemp(f.Scratch, "")
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	return file.Name(), errors.Join(err, file.Close())
}

// key is a cache key. It differs for two sources that reach one address with different credentials.
func (a access) key() string {
	return fmt.Sprint(a.address, a.transport.home, a.secret, a.pems, a.passCredentials, a.ownLogin)
}
