package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

const (
	// timeout limits one download.
	timeout = 2 * time.Minute
	// patience is how long a server may take to begin its answer.
	patience = 15 * time.Second
)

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
	patience  time.Duration
	// silent holds the error of each origin that has not answered, so that it is waited for only once.
	silent *sync.Map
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
		if err = f.get(ctx, Ref{"Secret", source.GetNamespace(), ref.Name}, &secret); err != nil {
			return nil, false
		}
		live, fromCluster := f.clusterCredentials(ctx, &secret)
		isBuilt := !fromCluster && f.mayCopyCredentials(&secret)
		if (fromCluster || isBuilt) && !allowed(func(live endpoint) bool { return isBuilt || live.uses(ref.Name) }) {
			a.withheld = append(a.withheld, "Secret "+source.GetNamespace()+"/"+ref.Name)
			// A certificate authority is not a credential, so it may still be used.
			return map[string][]byte{"ca.crt": secret.Data["ca.crt"], "caFile": secret.Data["caFile"]}, true
		}
		if fromCluster && len(live["known_hosts"]) > 0 {
			// Whoever chooses the host's key also chooses the host.
			secret.Data = maps.Clone(secret.Data)
			secret.Data["known_hosts"] = live["known_hosts"]
		}
		return secret.Data, fromCluster || isBuilt
	}
	var fromCluster bool
	a.secret, fromCluster = read(to.SecretRef)
	if a.pems, _ = read(to.CertSecretRef); to.CertSecretRef == nil {
		a.pems = a.secret
	}
	// Another path on the same host may serve anybody's index.
	a.passCredentials = to.PassCredentials && (!fromCluster || allowed(func(live endpoint) bool {
		return live.PassCredentials && live.URL == to.URL && live.uses(to.SecretRef.Name)
	}))
	a.ownLogin = !to.Insecure || allowed(func(endpoint) bool { return true })
	if err != nil {
		return a, err
	}
	a.patience, a.silent = patience, &f.state().silent
	// The API server fills in one minute, so only another value is the user's choice.
	if to.Timeout != nil && to.Timeout.Duration > 0 && to.Timeout.Duration != time.Minute {
		a.patience = min(to.Timeout.Duration, timeout)
	}
	a.transport, err = once(f, fmt.Sprint("transport ", home, a.key()), func() (originTransport, error) { return a.transportTo(home) })()
	return a, err
}

func (a access) transportTo(home origin) (_ originTransport, err error) {
	anonymous := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}, DisableCompression: true}
	anonymous.DialContext, anonymous.TLSHandshakeTimeout, anonymous.ResponseHeaderTimeout = (&net.Dialer{Timeout: a.patience}).DialContext, a.patience, a.patience
	// Older sources have the certificate authority among their credentials.
	if config, authority := anonymous.TLSClientConfig, bytes.Join([][]byte{a.pem("ca.crt", "caFile"), a.secret["caFile"]}, []byte("\n")); len(bytes.TrimSpace(authority)) > 0 {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(authority) {
			return originTransport{}, errors.New("the source's certificate authority is not in PEM format")
		}
	}
	identified := anonymous
	if certificate := a.pem(corev1.TLSCertKey, "certFile"); len(certificate) > 0 {
		pair, err := tls.X509KeyPair(certificate, a.pem(corev1.TLSPrivateKeyKey, "keyFile"))
		if err != nil {
			return originTransport{}, fmt.Errorf("the source's client certificate: %w", err)
		}
		identified = anonymous.Clone()
		identified.TLSClientConfig.Certificates = []tls.Certificate{pair}
	}
	return originTransport{home, identified, anonymous}, nil
}

// pem returns a part of the TLS settings, which older Secrets keep under another key.
func (a access) pem(key, older string) []byte {
	if len(a.pems[key]) > 0 {
		return a.pems[key]
	}
	return a.pems[older]
}

func (a access) client() *http.Client { return &http.Client{Transport: a, Timeout: timeout} }

// RoundTrip does not ask a server again that has not answered.
func (a access) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := a.silence(); err != nil {
		return nil, err
	}
	response, err := a.transport.RoundTrip(request)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && originOf(request.URL) == a.transport.home {
		return nil, a.giveUp()
	}
	return response, err
}

// silence returns an error if the server has been given up on.
func (a access) silence() error {
	stored, _ := a.silent.Load(fmt.Sprint(a.transport.home, a.patience))
	err, _ := stored.(error)
	return err
}

func (a access) giveUp() error {
	err := fmt.Errorf("%s did not answer within %s", a.address.Host, a.patience)
	a.silent.Store(fmt.Sprint(a.transport.home, a.patience), err)
	return err
}

// userinfo matches the user and the password in a URL. The user may be a token.
var userinfo = regexp.MustCompile(`://[^/\s]*@`)

// failed rewrites a request's error so that it holds no password, and is not mistaken for an error of the cluster.
func (a access) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	text := fmt.Sprintf("%s from %s: %s", what, shown(a.address.String()), kube.Shorten(userinfo.ReplaceAllString(strings.TrimSpace(err.Error()), "://"), 600))
	if len(a.withheld) > 0 {
		text += fmt.Sprintf(". The credentials in %s were not sent, because no source in the cluster sends them to %s. "+
			"Merge the source first. For a chart, you can also pass it with --chart", strings.Join(slices.Compact(a.withheld), " and "), a.transport.home)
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
	return fmt.Sprint(a.address, a.transport.home, a.secret, a.pems, a.passCredentials, a.ownLogin, a.withheld, a.patience)
}
