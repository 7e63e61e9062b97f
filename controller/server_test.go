package controller

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
)

// faultyServer stands between the reconciler and the API server. It notes writes, and answers some requests itself.
type faultyServer struct {
	mu     sync.Mutex
	fault  fault
	writes []string
}

// A fault answers a request, or returns neither an answer nor an error to let it through.
type fault func(request *http.Request, next http.RoundTripper) (*http.Response, error)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (s *faultyServer) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		s.mu.Lock()
		answer := s.fault
		if request.Method != http.MethodGet && !request.URL.Query().Has("dryRun") && !strings.HasSuffix(request.URL.Path, "reviews") {
			s.writes = append(s.writes, lineOf(request))
		}
		s.mu.Unlock()
		if answer != nil {
			if response, err := answer(request, next); response != nil || err != nil {
				return response, err
			}
		}
		return next.RoundTrip(request)
	})
}

// set replaces the fault, and heals the server with nil.
func (s *faultyServer) set(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

// takeWrites returns the writes since it was last called.
func (s *faultyServer) takeWrites() (writes []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	writes, s.writes = s.writes, nil
	return writes
}

func lineOf(request *http.Request) string { return request.Method + " " + request.URL.Path }

// on limits a fault to the requests whose "METHOD path" matches.
func on(pattern string, f fault) fault {
	matches := regexp.MustCompile(pattern).MatchString
	return func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !matches(lineOf(request)) {
			return nil, nil
		}
		return f(request, next)
	}
}

func answering(code int, body string) fault {
	return func(*http.Request, http.RoundTripper) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		recorder.Header().Set("Content-Type", "application/json")
		recorder.WriteHeader(code)
		_, err := recorder.WriteString(body)
		return recorder.Result(), err
	}
}

func failing(code int) fault {
	return answering(code, fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"a bad moment"}`, code))
}

// moverSays stands in for a mover's log.
func moverSays(work int) fault {
	return on("^GET .*/log$", answering(http.StatusOK, fmt.Sprintf(`{"activity":"copying","work":%d,"bytesDone":%[1]d,"bytesTotal":100}`, work)))
}
