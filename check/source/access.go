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
)

const timeout = 2 * time.Minute

// access is how a source is reached.
type access struct {
	address *url.URL
	// secret holds the credentials, if there are any.
	secret    map[string][]byte
	transport *http.Transport
}

func (f *Finder) accessTo(ctx context.Context, address, namespace string, credentials, certificates *meta.LocalObjectReference) (a access, err error) {
	if a.address, err = url.Parse(address); err != nil {
		// It may hold a password.
		return a, errors.New("the source's URL is malformed")
	}
	read := func(ref *meta.LocalObjectReference) map[string][]byte {
		var secret corev1.Secret
		if ref != nil {
			err = cmp.Or(err, f.get(ctx, "Secret", namespace, ref.Name, &secret))
		}
		return secret.Data
	}
	a.secret = read(credentials)
	pems := read(certificates)
	if err != nil {
		return a, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	// Older sources have the authority among their credentials.
	if authority := slices.Concat(pems["ca.crt"], a.secret["caFile"]); len(authority) > 0 {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(authority) {
			return a, errors.New("the source's certificate authority is not in PEM")
		}
	}
	if len(pems[corev1.TLSCertKey]) > 0 {
		pair, err := tls.X509KeyPair(pems[corev1.TLSCertKey], pems[corev1.TLSPrivateKeyKey])
		if err != nil {
			return a, fmt.Errorf("the source's client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	a.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableCompression: true}
	return a, nil
}

// failed keeps a request's error from being taken for the cluster's, and a password out of it.
func (a access) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s from %s: %s", what, a.address.Redacted(), strings.ReplaceAll(err.Error(), a.address.String(), a.address.Redacted()))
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

// key tells apart what two sources may see of one address.
func (a access) key() string { return fmt.Sprint(a.address, a.secret) }
