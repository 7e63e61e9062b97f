//go:build e2e

package release

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	. "github.com/onsi/gomega"
)

// serveRegistry serves an empty registry in the node's network namespace, and counts the blobs that containerd asks for.
// containerd asks for no TLS on loopback.
func serveRegistry(t *testing.T, address string) (pulls *atomic.Int64) {
	listener, err := net.Listen("tcp", address)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	pulls = &atomic.Int64{}
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.UserAgent(), "containerd/") && strings.Contains(r.URL.Path, "/blobs/") {
			pulls.Add(1)
		}
		handler.ServeHTTP(w, r)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return pulls
}
