package flags

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"
)

// cluster only stores objects. It counts requests by namespace, and fails those that refuse picks.
type cluster struct {
	*WithT
	t        *testing.T
	client   client.Client
	clock    *clocktesting.FakeClock
	finder   *Finder
	requests map[string]int
	refuse   func(namespace string, byName bool) error
}

func newCluster(t *testing.T, objects ...client.Object) *cluster {
	c := &cluster{WithT: NewWithT(t), t: t, clock: clocktesting.NewFakeClock(time.Now()), requests: map[string]int{}}
	admit := func(namespace string, byName bool) error {
		if c.requests[namespace]++; c.refuse != nil {
			return c.refuse(namespace, byName)
		}
		return nil
	}
	stored := fake.NewClientBuilder().WithObjects(objects...).
		WithIndex(&appsv1.Deployment{}, metav1.ObjectNameField, func(o client.Object) []string { return []string{o.GetName()} }).Build()
	c.client, c.finder = stored, NewFinder(interceptor.NewClient(stored, interceptor.Funcs{
		Get: func(ctx context.Context, next client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
			if err := admit(key.Namespace, key.Name == controllerName); err != nil {
				return err
			}
			return next.Get(ctx, key, obj)
		},
		List: func(ctx context.Context, next client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			given := (&client.ListOptions{}).ApplyOptions(options)
			if err := admit(given.Namespace, given.FieldSelector != nil); err != nil {
				return err
			}
			return next.List(ctx, list, options...)
		},
	}), c.clock)
	return c
}

// release is in the namespace shop.
func release(shard string) *helmv2.HelmRelease {
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"}}
	if shard != "" {
		hr.Labels = map[string]string{"key": shard}
	}
	return hr
}

func (c *cluster) set(shard string) Set {
	c.t.Helper()
	set, err := c.finder.For(c.t.Context(), release(shard), false)
	c.Expect(err).NotTo(HaveOccurred())
	return set
}

func (c *cluster) account(shard string) (string, error) {
	return c.set(shard).Value(DefaultServiceAccount)
}

// controller takes "namespace/name", and the pod's containers in YAML. One that has another name than Flux's gets Flux's label.
func controller(key, containers string) *appsv1.Deployment {
	d := &appsv1.Deployment{}
	if d.Namespace, d.Name, _ = strings.Cut(key, "/"); d.Name != controllerName {
		d.Labels = map[string]string{componentLabel: controllerName}
	}
	d.Spec.Replicas = new(int32(0))
	if err := yaml.UnmarshalStrict([]byte("["+containers+"]"), &d.Spec.Template.Spec.Containers); err != nil {
		panic(err)
	}
	return d
}

const (
	main         = "flux-system/helm-controller"
	asTenant     = "{args: [--default-service-account=tenant]}"
	ownNamespace = "env: [{name: RUNTIME_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]"
)

var forbidden = apierrors.NewForbidden(appsv1.Resource("deployments"), "", errors.New("no"))

func settings() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: fluxNamespace, Name: "settings"}, Data: map[string]string{"SA": "tenant"}}
}

func TestEverySpellingOfAFlag(t *testing.T) {
	for _, containers := range []string{
		asTenant,
		"{args: [--enable-leader-election, --log-level, info, --default-service-account, tenant, --from-a-later-version]}",
		"{command: [helm-controller, --default-service-account], args: [tenant]}",
		"{command: [/sbin/tini, --, helm-controller], args: [--default-service-account=tenant]}",
		"{args: [--default-service-account=other, --default-service-account=tenant]}",
		"{args: [--default-service-account=tenant, '--events-addr=http://events.$(UNKNOWN)/']}",
		"{args: ['--default-service-account=$(SA)'], env: [{name: SA, value: other}, {name: T, value: ten}, {name: SA, value: '$(T)ant'}]}",
		"{args: ['$(FLAG)'], env: [{name: FLAG, value: --default-service-account=tenant}]}",
		"{args: [--default-service-account, '$(X)'], env: [{name: X, valueFrom: {configMapKeyRef: {name: settings, key: SA}}}]}",
		"{args: ['--default-service-account=$(F_SA)'], envFrom: [{prefix: F_, configMapRef: {name: settings}}, {configMapRef: {name: absent, optional: true}}]}",
		`{command: [/bin/sh], args: [-c, "helm-controller --watch-all-namespaces \\\n --default-service-account='tenant' 2>&1 | tee -a log"]}`,
		"{name: proxy, args: [--default-service-account=other]}, {name: manager, args: [--default-service-account=tenant]}",
	} {
		c := newCluster(t, controller(main, containers), settings())
		c.Expect(c.account("")).To(Equal("tenant"), containers)
		c.Expect(c.set("").Warning).To(BeEmpty())
	}
}

func TestAccountThatCannotBeToldIsNotTakenForNone(t *testing.T) {
	for _, containers := range []string{
		"{args: ['--default-service-account=$(SA)'], env: [{name: SA, valueFrom: {secretKeyRef: {name: settings, key: SA}}}]}",
		"{args: ['--default-service-account=$(SA)'], envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: more}}]}",
		"{args: ['--default-service-account=$(SA)'], env: [{name: SA, valueFrom: {configMapKeyRef: {name: absent, key: SA}}}]}",
		"{args: ['--default-service-account=$$(SA)'], env: [{name: SA, value: tenant}]}",
		"{args: ['--default-service-account=$(SA)'], env: [{name: SA, value: '$(SA)'}]}",
		"{args: ['$(FLAGS)']}",
		"{command: [sh, -c, 'helm-controller $FLAGS']}",
		"{args: [--default-service-account]}",
		"{args: ['--default-service-account=a:b']}",
		"{name: one}, {name: two}",
	} {
		c := newCluster(t, controller(main, containers), settings())
		c.Expect(c.account("")).Error().To(And(BeAssignableToTypeOf(DoubtError("")), MatchError(ContainSubstring(main))), containers)
	}
}

func TestGatesAndSwitches(t *testing.T) {
	c := newCluster(t, controller(main, `{args: [--insecure-kubeconfig-tls, --no-cross-namespace-refs=true, --no-cross-namespace-refs=false,
  '--feature-gates=UseHelm3Defaults=true,AllowDNSLookups=true,Later=true', --feature-gates, 'DefaultToRetryOnFailure=true, AllowDNSLookups=false']}`))
	for name, want := range map[Name]string{
		InsecureKubeConfigTLS: On, UseHelm3Defaults: On, DefaultToRetryOnFailure: On,
		NoCrossNamespaceRefs: "", AllowDNSLookups: "", DisableChartDigestTracking: "", DefaultServiceAccount: "",
	} {
		c.Expect(c.set("").Value(name)).To(Equal(want), name.String())
	}

	c = newCluster(t, controller(main, "{args: ['--feature-gates=$(GATES)', --default-service-account=tenant]}"))
	c.Expect(c.set("").Value(DefaultToRetryOnFailure)).Error().To(MatchError(ContainSubstring("feature gate DefaultToRetryOnFailure")))
	c.Expect(c.account("")).To(Equal("tenant"))
}

func TestReleaseFollowsItsOwnShard(t *testing.T) {
	c := newCluster(t,
		controller("gitops/helm-controller", "{args: ['--watch-label-selector=!key', --default-service-account=tenant]}"),
		controller("gitops/one", "{args: ['--watch-label-selector=key in (one, both)', --default-service-account=first]}"),
		controller("gitops/two", "{args: ['--watch-label-selector=key in (two, both)']}"),
		controller("team/helm-controller", "{args: [--watch-all-namespaces=false, --default-service-account=team], "+ownNamespace+"}"))
	c.Expect(c.account("")).To(Equal("tenant"))
	c.Expect(c.account("one")).To(Equal("first"))
	c.Expect(c.account("two")).To(BeEmpty())
	c.Expect(c.set("two").Warning).To(BeEmpty())
	c.Expect(c.account("both")).Error().To(MatchError(And(ContainSubstring("gitops/one"), ContainSubstring("gitops/two"), ContainSubstring("disagree"))))
	c.Expect(c.set("both").Value(UseHelm3Defaults)).To(BeEmpty(), "they agree on that")
	c.Expect(c.set("three").Warning).To(ContainSubstring("no Deployment"))
}

func TestNamesakeInAnotherNamespaceHasNoSay(t *testing.T) {
	c := newCluster(t, controller(main, asTenant), controller("a-team/helm-controller", "{}"))
	c.Expect(c.account("")).To(Equal("tenant"))

	c = newCluster(t, controller(main, asTenant), controller("shop/helm-controller", "{}"))
	c.Expect(c.account("")).Error().To(MatchError(ContainSubstring("disagree")))
}

func TestNarrowRights(t *testing.T) {
	objects := []client.Object{
		controller("gitops/helm-controller", "{args: ['--watch-label-selector=!key', --default-service-account=tenant, --feature-gates=DefaultToRetryOnFailure=true]}"),
		controller("gitops/one", "{args: ['--watch-label-selector=key=one']}"),
	}
	c := newCluster(t, objects...)
	c.refuse = func(_ string, byName bool) error {
		if byName {
			return nil
		}
		return forbidden
	}
	c.Expect(c.account("")).To(Equal("tenant"))
	c.Expect(c.set("").Warning).To(BeEmpty())
	c.Expect(c.account("one")).To(Equal("tenant"), "a shard that is out of sight")
	c.Expect(c.set("one").Value(DefaultToRetryOnFailure)).To(BeEmpty())
	c.Expect(c.set("one").Warning).To(ContainSubstring("gitops/helm-controller"))

	c = newCluster(t, objects...)
	c.refuse = func(string, bool) error { return forbidden }
	c.Expect(c.account("")).To(BeEmpty())
	c.Expect(c.set("").Warning).To(ContainSubstring("may not list"))
}

func TestLostRightKeepsTheLastReading(t *testing.T) {
	c := newCluster(t, controller("gitops/helm-controller", asTenant))
	c.Expect(c.account("")).To(Equal("tenant"))
	c.refuse = func(string, bool) error { return forbidden }
	for range 2 {
		c.clock.Step(searchInterval)
		c.Expect(c.account("")).To(Equal("tenant"))
		c.Expect(c.set("").Warning).To(ContainSubstring("last read"))
	}
}

func TestEachRequestThatFailsIsAnError(t *testing.T) {
	objects := []client.Object{settings(), controller(main, "{args: ['--default-service-account=$(SA)'], envFrom: [{configMapRef: {name: settings}}]}")}
	for _, fault := range []error{apierrors.NewInternalError(errors.New("etcd")), apierrors.NewUnauthorized("expired"), context.DeadlineExceeded} {
		for failing := 1; failing <= 5; failing++ {
			c, made := newCluster(t, objects...), 0
			c.refuse = func(string, bool) error {
				if made++; made == failing {
					return fault
				}
				return nil
			}
			c.Expect(c.finder.For(t.Context(), release(""), false)).Error().To(MatchError(fault), "request %d", failing)
			c.Expect(c.account("")).To(Equal("tenant"))
		}
	}
}

func TestFloodSharesItsReads(t *testing.T) {
	c := newCluster(t, controller(main, asTenant))
	for range 100 {
		c.set("")
	}
	c.Expect(c.requests).To(Equal(map[string]int{"": 2, fluxNamespace: 2}))
	c.Expect(c.finder.For(t.Context(), release(""), true)).Error().NotTo(HaveOccurred())
	c.Expect(c.requests).To(Equal(map[string]int{"": 2, fluxNamespace: 4}))
}

func TestFreshReadFindsAFluxThatIsNew(t *testing.T) {
	c := newCluster(t)
	c.Expect(c.set("").Warning).NotTo(BeEmpty())
	c.Expect(c.client.Create(t.Context(), controller("gitops/helm-controller", asTenant))).To(Succeed())
	c.Expect(c.finder.For(t.Context(), release(""), true)).To(HaveField("Warning", BeEmpty()))
	c.Expect(c.account("")).To(Equal("tenant"))
}
