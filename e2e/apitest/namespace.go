package apitest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// timeout bounds every wait. One wait may span most of a migration, beside 15 other tests on a busy machine.
	timeout      = 3 * time.Minute
	pollInterval = 25 * time.Millisecond
	// A wait rests for longer the slower its looks are, up to maxRest. It would otherwise crowd out the controllers that it waits for.
	maxRest = 400 * time.Millisecond
)

// Namespace is a test's place in the control plane. What it holds stays until the process ends, so have a controller
// under test watch only this namespace.
type Namespace struct {
	Name string
	// Client and Config are the administrator's, with no cache and no rate limit. They reach every namespace.
	Client client.WithWatch
	Config *rest.Config

	t testing.TB
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// New creates a namespace that is named after the test.
func New(t testing.TB) *Namespace {
	t.Helper()
	name := notInNames.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	ns := Existing(t, strings.TrimLeft(fmt.Sprintf("%.24s-%s", name, rand.String(5)), "-"))
	must(t, ns.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns.Name}}))
	return ns
}

// Existing returns a namespace that is there already, as after Restore.
func Existing(t testing.TB, name string) *Namespace {
	t.Helper()
	need(t)
	return &Namespace{Name: name, Client: plane.client, Config: rest.CopyConfig(plane.config), t: t}
}

// Create creates the objects of a YAML manifest outside any release.
func (n *Namespace) Create(manifest string) {
	n.t.Helper()
	for _, obj := range n.parse(manifest) {
		must(n.t, n.Client.Create(n.t.Context(), obj))
	}
}

// Get reads an object, as in Get[corev1.Pod](ns, "db-0").
func Get[T any, P interface {
	*T
	client.Object
}](n *Namespace, name string) P {
	n.t.Helper()
	obj := P(new(T))
	must(n.t, n.Client.Get(n.t.Context(), client.ObjectKey{Namespace: n.Name, Name: name}, obj))
	return obj
}

// Conflicts paces the tries of a write. It outlasts the many writes that Kubernetes' controllers make to a new object.
var Conflicts = wait.Backoff{Steps: 50, Duration: 20 * time.Millisecond, Jitter: 1}

// Change updates an object as a user would, as in Change(ns, "web", func(d *appsv1.Deployment) { ... }).
func Change[T any, P interface {
	*T
	client.Object
}](n *Namespace, name string, change func(P)) {
	n.t.Helper()
	must(n.t, retry.RetryOnConflict(Conflicts, func() error {
		obj := Get[T, P](n, name)
		change(obj)
		return n.Client.Update(n.t.Context(), obj)
	}))
}

// Pods lists the pods that pass all the filters.
func (n *Namespace) Pods(filters ...Filter) []corev1.Pod {
	n.t.Helper()
	var pods corev1.PodList
	must(n.t, n.Client.List(n.t.Context(), &pods, client.InNamespace(n.Name)))
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !passes(&pod, filters) })
}

// Eventually waits until check's assertions hold.
func (n *Namespace) Eventually(what string, check func(g gomega.Gomega)) {
	n.t.Helper()
	var rest time.Duration
	gomega.NewWithT(n.t).Eventually(func(g gomega.Gomega) {
		time.Sleep(rest)
		defer func(begun time.Time) { rest = min(2*time.Since(begun), maxRest) }(time.Now())
		check(g)
	}, timeout, pollInterval).Should(gomega.Succeed(), "waiting for %s", what)
}
