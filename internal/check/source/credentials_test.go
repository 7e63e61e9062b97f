package source

import (
	"net/http"
	"net/http/httptest"
	"testing"

	. "github.com/onsi/gomega"
)

// recorder notes the login that would be sent, and makes no connection.
type recorder struct{ login string }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.login = request.Header.Get("Authorization")
	return httptest.NewRecorder().Result(), nil
}

func TestLoginFollowsOnlyARedirectToTheHostsOwnHTTPS(t *testing.T) {
	g, first := NewWithT(t), httptest.NewRequest(http.MethodGet, "http://charts.invalid/index.yaml", nil)
	for to, want := range map[string]string{"https://charts.invalid/": "login", "https://charts.invalid:8443/": "", "https://a.charts.invalid/": ""} {
		sent, next := &recorder{}, httptest.NewRequest(http.MethodGet, to, nil)
		next.Header.Set("Authorization", "login")
		next.Response = &http.Response{Request: first}
		g.Expect(originTransport{originOf(first.URL), sent, sent}.RoundTrip(next)).Error().NotTo(HaveOccurred())
		g.Expect(sent.login).To(Equal(want), to)
	}
}
