package harness

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// interval is too long for any test to be saved by a resync.
const interval = time.Hour

// Options say where a release lives. The zero value is the release "app" in a new namespace.
type Options struct {
	// Name is that of the HelmRelease, the Helm release and the chart.
	Name string
	// Namespace holds the HelmRelease and Helm's storage, and Target the objects. A namespace
	// that does not exist yet is created, and removed with the test.
	Namespace, Target string
	// SeparateTarget puts the objects in a second new namespace.
	SeparateTarget bool
	// Restricted leaves new namespaces unlabelled, and so at the cluster's restricted Pod Security
	// level. Otherwise they are privileged.
	Restricted bool
	// Remote deploys to the second API server through spec.kubeConfig. No pod runs there.
	Remote bool
}

// A Release is a test's HelmRelease. It is created by the first Publish or Install.
type Release struct {
	Name, Namespace, Target string
	// Version is that of the chart last published.
	Version string
	// Archive is the path of that chart.
	Archive string
	// Outgoing, if set, is called before a chart takes another's place.
	Outgoing func()
	// Client reaches the cluster that holds the release's objects.
	Client client.WithWatch

	t          testing.TB
	helm       Helm
	kubeconfig string
	published  int
	generation int64 // after the test's last change
}

// NewRelease creates a release's namespaces. If the test fails, their state is logged.
func NewRelease(t testing.TB, helm Helm, o Options) *Release {
	t.Helper()
	if helm == Helm4 && realHelm == Helm3 {
		t.Skip("this helm-controller has Helm 3")
	}
	r := &Release{
		Name: cmp.Or(o.Name, "app"), Namespace: cmp.Or(o.Namespace, namespaceFor(t)), Client: Client,
		t: t, helm: helm, kubeconfig: filepath.Join(clusterDir, "kubeconfig"),
	}
	r.Target = cmp.Or(o.Target, r.Namespace)
	if o.SeparateTarget && o.Target == "" {
		r.Target = namespaceFor(t)
	}
	if o.Remote {
		second := Remote(t)
		r.Client, r.kubeconfig = second.Client, second.path
		ensureNamespace(t, r.Client, r.Namespace, o.Restricted)
	}
	// Cleanups run in reverse: the HelmRelease must go before its objects.
	if r.Target != r.Namespace {
		ensureNamespace(t, r.Client, r.Target, o.Restricted)
	}
	ensureNamespace(t, Client, r.Namespace, o.Restricted)
	if o.Remote {
		must(t, Client.Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.KubeconfigSecret()},
			Data:       map[string][]byte{"value": Remote(t).Kubeconfig},
		}))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.Dump())
		}
	})
	return r
}

// Key names the HelmRelease.
func (r *Release) Key() client.ObjectKey {
	return client.ObjectKey{Namespace: r.Namespace, Name: r.Name}
}

// KubeconfigSecret names the Secret, beside a remote release, whose key "value" is its kubeconfig.
func (r *Release) KubeconfigSecret() string { return r.Name + "-kubeconfig" }

// Install publishes a chart and waits until the release is ready.
func (r *Release) Install(chart Chart, edits ...Edit) *helmv2.HelmRelease {
	r.t.Helper()
	r.Publish(chart, edits...)
	return r.WaitReady()
}

// Publish offers the next version of the chart. With no edits only the source changes, and the
// HelmRelease keeps its generation. With edits, chart and edits arrive in one change of the spec.
func (r *Release) Publish(chart Chart, edits ...Edit) {
	r.t.Helper()
	switch {
	case r.published == 0:
		r.serve(r.Name, chart)
		r.create(edits)
	case len(edits) == 0:
		r.serve(r.Get().Spec.ChartRef.Name, chart)
	default:
		source := fmt.Sprintf("%s-%d", r.Name, r.published)
		r.serve(source, chart)
		r.Update(append([]Edit{func(hr *helmv2.HelmRelease) { hr.Spec.ChartRef.Name = source }}, edits...)...)
	}
}

func (r *Release) create(edits []Edit) {
	r.t.Helper()
	hr := r.build(edits)
	must(r.t, Client.Create(r.t.Context(), hr))
	r.generation = hr.Generation
}

// Offer publishes a first chart, for a HelmRelease that something else is to create from Manifest.
func (r *Release) Offer(chart Chart) {
	r.t.Helper()
	r.serve(r.Name, chart)
}

// Manifest returns the HelmRelease as YAML, with further lines of spec that its type cannot express.
func (r *Release) Manifest(spec string, edits ...Edit) string {
	r.t.Helper()
	hr := r.build(edits)
	hr.SetGroupVersionKind(helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind))
	text, err := yaml.Marshal(hr)
	must(r.t, err)
	return strings.Replace(string(text), "status: {}\n", "  "+spec+"\n", 1)
}

func (r *Release) build(edits []Edit) *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name},
		Spec: helmv2.HelmReleaseSpec{
			ChartRef: &helmv2.CrossNamespaceSourceReference{Kind: sourcev1.HelmChartKind, Name: r.Name},
			Interval: metav1.Duration{Duration: interval},
			Timeout:  &metav1.Duration{Duration: 2 * time.Minute},
			Install:  &helmv2.Install{},
			Upgrade:  &helmv2.Upgrade{},
			Rollback: &helmv2.Rollback{},
		},
	}
	if r.Target != r.Namespace {
		hr.Spec.TargetNamespace, hr.Spec.ReleaseName = r.Target, r.Name
	}
	if r.Client != Client {
		hr.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: r.KubeconfigSecret()}}
	}
	r.helm.choose(hr)
	for _, edit := range edits {
		edit(hr)
	}
	return hr
}

// Get reads the HelmRelease.
func (r *Release) Get() *helmv2.HelmRelease {
	r.t.Helper()
	hr := &helmv2.HelmRelease{}
	must(r.t, Client.Get(r.t.Context(), r.Key(), hr))
	return hr
}

// Update changes the HelmRelease in one write.
func (r *Release) Update(edits ...Edit) {
	r.t.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 50
	must(r.t, retry.RetryOnConflict(backoff, func() error {
		hr := r.Get()
		before := hr.Generation
		for _, edit := range edits {
			edit(hr)
		}
		err := Client.Update(r.t.Context(), hr)
		if err == nil && hr.Generation != before {
			r.generation = hr.Generation
		}
		return err
	}))
}

// Annotate sets an annotation of the HelmRelease, or removes it if value is empty.
func (r *Release) Annotate(key, value string) {
	r.t.Helper()
	r.Update(Annotation(key, value))
}
