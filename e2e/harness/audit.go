package harness

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// AuditedConfig has the administrator's rights, and its requests are audited under this user agent.
func AuditedConfig(t testing.TB, agent string) *rest.Config {
	t.Helper()
	token, err := os.ReadFile(filepath.Join(clusterDir, "pki", "audited.token"))
	must(t, err)
	return configWith(string(token), agent)
}

// ControllerConfig is AuditedConfig with the identity and rights of the deployed controller.
func ControllerConfig(t testing.TB, agent string) *rest.Config {
	t.Helper()
	account := Kubectl(t, "-n", ControllerNamespace, "get", "deployment", ControllerDeployment,
		"-o", "jsonpath={.spec.template.spec.serviceAccountName}")
	return configWith(Kubectl(t, "-n", ControllerNamespace, "create", "token", account, "--duration=24h"), agent)
}

func configWith(token, agent string) *rest.Config {
	config := rest.CopyConfig(Config)
	config.BearerToken, config.UserAgent = strings.TrimSpace(token), agent
	return config
}

// A Request is an entry of the API server's audit log.
type Request struct {
	Verb, RequestURI, UserAgent, Stage string
	User, ImpersonatedUser             struct{ Username string }
	ObjectRef                          struct{ Resource, Subresource, Namespace, Name string }
	ResponseStatus                     struct{ Code int }
	RequestReceivedTimestamp           time.Time
}

// DryRun tells whether the request was a dry run.
func (r Request) DryRun() bool { return strings.Contains(r.RequestURI, "dryRun=") }

// Writes tells whether the request asked for a change that is stored.
func (r Request) Writes() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb) &&
		!r.DryRun() && !strings.HasSuffix(r.ObjectRef.Resource, "reviews")
}

// Audit returns a function that lists the requests made since, by the controller or with an
// AuditedConfig, in these namespaces or anywhere.
func Audit(t testing.TB, namespaces ...string) func() []Request {
	t.Helper()
	log, err := os.Open(logPath("audit"))
	must(t, err)
	t.Cleanup(func() { _ = log.Close() })
	start, err := log.Seek(0, io.SeekEnd)
	must(t, err)
	// The server may be in the middle of a line.
	for last := []byte{0}; start > 0; start-- {
		if _, err := log.ReadAt(last, start-1); err != nil || last[0] == '\n' {
			break
		}
	}
	var requests []Request
	return func() []Request {
		t.Helper()
		// Each call reads on from where the last one has stopped.
		from := start
		for decoder := json.NewDecoder(io.NewSectionReader(log, from, 1<<60)); ; {
			var r Request
			err := decoder.Decode(&r)
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return slices.Clone(requests)
			}
			must(t, err)
			start = from + decoder.InputOffset()
			endOfWatch := r.Verb == "watch" && r.Stage == "ResponseComplete"
			if !endOfWatch && (len(namespaces) == 0 || slices.Contains(namespaces, r.ObjectRef.Namespace)) {
				requests = append(requests, r)
			}
		}
	}
}
