package cause

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Package access has such a scheme, but imports this package.
var allKinds = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(new(runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, helmv2.AddToScheme, kustomizev1.AddToScheme, sourcev1.AddToScheme)).AddToScheme(scheme))
	return scheme
}()

// The attempt of every scene began at noon, and is looked at ten minutes later.
const noon, during = "2026-01-01T12:00:00Z", "2026-01-01T12:01:00Z"

var now = time.Date(2026, 1, 1, 12, 10, 0, 0, time.UTC)

// scene is the release shop/app in a cluster that only stores objects.
type scene struct {
	// failure is Helm's error. Conditions replace those of a stalled upgrade, and more are added to them.
	failure, conditions, more, spec, annotations string
	// description is the error that the failed revision has stored.
	description string
	// deployed and chart are the manifests of revisions 1 and 2, and hook is a pre-upgrade hook that has failed.
	deployed, chart, hook string
	// laterHook adds a post-upgrade hook that has not run.
	laterHook           bool
	generation          int64
	rolledBack, pending bool
	// live are the objects in the cluster.
	live string
	// forbidden are kinds that may not be read, and answer is what every dry run gets.
	forbidden []string
	answer    error

	// reasons are those of the causes, in order. The diagnosis has all of says, and none of never.
	reasons     []Reason
	says, never []string
}

const (
	timedOut = "context deadline exceeded"
	// output stands for a container's output, and for a Secret's value.
	output = "hunter2"
)

func docs(all ...string) string { return strings.Join(all, "\n---\n") }

var mapper = func() meta.RESTMapper {
	widgets := meta.NewDefaultRESTMapper([]schema.GroupVersion{{Group: "example.com", Version: "v1"}})
	widgets.Add(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, meta.RESTScopeNamespace)
	return meta.MultiRESTMapper{widgets, testrestmapper.TestOnlyStaticRESTMapper(allKinds)}
}()

func (s scene) release(g Gomega) *helmv2.HelmRelease {
	failed := kube.JSON("Helm upgrade failed for release shop/app with chart app@2: " + cmp.Or(s.failure, timedOut))
	conditions := cmp.Or(s.conditions, `{type: Stalled, status: "True", reason: RetriesExceeded}, {type: Ready, status: "False", reason: UpgradeFailed},
		{type: Released, status: "False", reason: UpgradeFailed, lastTransitionTime: "2026-01-01T12:05:00Z", message: `+failed+`}, `)
	if s.rolledBack && s.more == "" {
		s.more = `{type: Remediated, status: "True", reason: RollbackSucceeded}`
	}
	hr := &helmv2.HelmRelease{}
	g.Expect(yaml.UnmarshalStrict(fmt.Appendf(nil, `{metadata: {name: app, namespace: shop, annotations: {%s}}, spec: {%s},
		status: {lastAttemptedRevision: "2", lastAttemptedReleaseAction: upgrade, helmChart: shop/shop-app, conditions: [%s%s]}}`, s.annotations, s.spec, conditions, s.more), hr)).To(Succeed())
	hr.Generation = s.generation
	return hr
}

func record(version int, status, description, manifest string, hooks ...map[string]any) client.Object {
	text := kube.JSON(map[string]any{
		"manifest": manifest, "hooks": hooks, "info": map[string]any{"description": description, "last_deployed": noon},
		"chart": map[string]any{"metadata": map[string]any{"version": fmt.Sprint(version)}},
	})
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: fmt.Sprint("sh.helm.release.v1.app.v", version),
			Labels: map[string]string{"owner": "helm", "name": "app", "version": fmt.Sprint(version), "status": status},
		},
		Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, []byte(text))},
	}
}

func (s scene) cluster(g Gomega) client.Client {
	var hooks []map[string]any
	if s.hook != "" {
		hooks = append(hooks, map[string]any{"manifest": s.hook, "events": []string{"pre-upgrade"}, "last_run": map[string]any{"phase": "Failed", "started_at": noon}})
	}
	if s.laterHook {
		hooks = append(hooks, map[string]any{"kind": "Job", "name": "migrate", "events": []string{"post-upgrade"}})
	}
	objects := []client.Object{record(1, "deployed", "Install complete", s.deployed)}
	switch {
	case s.pending:
		objects = append(objects, record(2, "pending-upgrade", "Preparing upgrade", s.chart))
	case s.chart != "" || s.hook != "":
		objects = append(objects, record(2, "failed", `Upgrade "app" failed: `+s.description, s.chart, hooks...))
	}
	if s.rolledBack {
		objects = append(objects, record(3, "deployed", "Rollback to 1", s.deployed))
	}
	live, err := release.Parse(s.live, "shop")
	g.Expect(err).NotTo(HaveOccurred())
	for i, obj := range live {
		switch obj.GetKind() {
		case "Event":
			obj.SetName(fmt.Sprintf("e%02d", i))
		case "StorageClass", "Namespace":
			obj.SetNamespace("")
		}
		objects = append(objects, obj)
	}
	guard := func(obj runtime.Object, read func() error) error {
		kind := cmp.Or(obj.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(obj).Elem().Name())
		if slices.Contains(s.forbidden, strings.TrimSuffix(kind, "List")) {
			return apierrors.NewForbidden(schema.GroupResource{}, "", nil)
		}
		return read()
	}
	// The fake client adds the kinds that it does not know to its scheme, so it gets one of its own.
	scheme := runtime.NewScheme()
	g.Expect(corev1.AddToScheme(scheme)).To(Succeed())
	for kind := range allKinds.AllKnownTypes() {
		if typed, _ := allKinds.New(kind); strings.HasSuffix(kind.Group, ".fluxcd.io") || kind.Group == "apps" && kind.Version == "v1" {
			scheme.AddKnownTypeWithName(kind, typed)
		}
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithRESTMapper(mapper).WithObjects(objects...).WithInterceptorFuncs(interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
			return guard(obj, func() error { return c.Get(ctx, key, obj, options...) })
		},
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			return guard(list, func() error { return c.List(ctx, list, options...) })
		},
		Create: func(_ context.Context, _ client.WithWatch, _ client.Object, options ...client.CreateOption) error {
			g.Expect(options).To(ContainElement(client.DryRunAll))
			return s.answer
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, _ client.Patch, options ...client.PatchOption) error {
			g.Expect(options).To(ContainElement(client.DryRunAll))
			// The answer is the live object, as if the patch changed nothing.
			return cmp.Or(s.answer, c.Get(ctx, client.ObjectKeyFromObject(obj), obj))
		},
	}).Build()
}

func play(t *testing.T, scenes map[string]scene) {
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			c := s.cluster(g)
			hr := s.release(g)
			planning := &remediate.Request{Cluster: kube.Cluster{Client: c, Own: c}, Owner: flux.Owner(hr), Release: flux.Release(hr)}
			d := Look(t.Context(), Request{Release: hr, Home: c, Cluster: c, Planning: planning, Now: now})
			var reasons []Reason
			lines := slices.Concat(d.Risks, d.Unseen)
			for _, cause := range d.Causes {
				reasons = append(reasons, cause.Reason)
				lines = append(lines, fmt.Sprint(cause.Through, " ", cause.Object, " of ", cause.Owner), cause.Message, cause.Detail, cause.Advice)
				lines = append(lines, cause.Evidence...)
				for _, command := range cause.Commands {
					lines = append(lines, command.Line())
				}
				g.Expect([]any{cause.Object.Kind, cause.Message, cause.Advice, cause.Commands}).To(HaveEach(Not(BeEmpty())), cause.Message)
			}
			for _, command := range d.Retry {
				lines = append(lines, "then "+command.Line())
			}
			text := strings.Join(lines, "\n")
			g.Expect(reasons).To(Equal(s.reasons), text)
			for _, part := range s.says {
				g.Expect(text).To(ContainSubstring(part))
			}
			for _, part := range append(s.never, output) {
				g.Expect(text).NotTo(ContainSubstring(part))
			}
		})
	}
}

const (
	plainSpec = "containers: [{name: main, image: web:2}]"
	webPod    = "web-7d4f9-x2k4j"
	// These are a Deployment's states.
	unavailable = "replicas: 1, updatedReplicas: 1"
	available   = `replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, conditions: [{type: Available, status: "True"}]`
	// These are a pod's states.
	readyPod = `phase: Running, conditions: [{type: Ready, status: "True"}]`
)

func deployment(spec string) string {
	return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {" + spec + "}}}}"
}

// liveDeployment has an old ReplicaSet and a new one.
func liveDeployment(status string) string {
	set := func(uid, revision string) string {
		return `{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: ` + uid + `, uid: ` + uid + `, annotations: {deployment.kubernetes.io/revision: "` + revision +
			`"}, ownerReferences: [{uid: web, controller: true}]}}`
	}
	return docs(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, uid: web, annotations: {deployment.kubernetes.io/revision: "2"},
		labels: {helm.toolkit.fluxcd.io/name: app, helm.toolkit.fluxcd.io/namespace: shop}}, status: {`+status+`}}`, set("old", "1"), set("new", "2"))
}

func pod(name, owner, spec, status string, metadata ...string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, uid: %[1]s, creationTimestamp: %[2]q, ownerReferences: [{uid: %[3]s, controller: true}], %[6]s},
		spec: {%[4]s}, status: {%[5]s}}`, name, during, owner, spec, status, strings.Join(metadata, ", "))
}

func waiting(phase, reason, message string, more ...string) string {
	return fmt.Sprintf("phase: %s, containerStatuses: [{name: main, state: {waiting: {reason: %s, message: %q}}, %s}]", phase, reason, message, strings.Join(more, ", "))
}

func crashing(reason string, code int) string {
	return waiting("Running", crashLoopBackOff, "", fmt.Sprintf("restartCount: 4, lastState: {terminated: {reason: %s, exitCode: %d, message: %s}}", reason, code, output))
}

func unscheduled(message string) string {
	return fmt.Sprintf(`phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: %q}]`, message)
}

// event is about a pod's container if the reason is one of the kubelet's for containers.
func event(kind, name, reason, message string) string {
	apiVersion, path, sort := "v1", "", "Warning"
	if kind != "Pod" && kind != "PersistentVolumeClaim" {
		apiVersion = "apps/v1"
	}
	if slices.Contains([]string{"Failed", "Pulled", "Started", "BackOff", "Unhealthy", "Killing"}, reason) {
		path = "spec.containers{main}"
	}
	if slices.Contains([]string{"Scheduled", "Pulling", "Pulled", "Started", "Killing"}, reason) {
		sort = "Normal"
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Event, involvedObject: {apiVersion: %s, kind: %s, namespace: shop, name: %[3]s, uid: %[3]s, fieldPath: %q},
		type: %s, reason: %s, message: %q, count: 5, lastTimestamp: %q}`, apiVersion, kind, name, path, sort, reason, message, during)
}

func claim(spec, phase string, metadata ...string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, uid: data, " + strings.Join(metadata, ", ") + "}, spec: {" + spec + "}, status: {phase: " + phase + "}}"
}

// web is a Deployment whose new pod is in a state.
func web(spec, status string, others ...string) scene {
	return scene{chart: deployment(spec), live: docs(append(others, liveDeployment(unavailable), pod(webPod, "new", spec, status))...)}
}

// rolledBack is a Deployment that is well again on its old revision.
func rolledBack(spec string, others ...string) scene {
	return scene{deployed: deployment("containers: [{name: main, image: web:1}]"), chart: deployment(spec), rolledBack: true, live: docs(append(others, liveDeployment(available))...)}
}

func (s scene) gives(reason Reason, says ...string) scene {
	s.reasons, s.says = append(s.reasons, reason), append(s.says, says...)
	return s
}

func (s scene) not(never ...string) scene {
	s.never = never
	return s
}

func (s scene) with(edit func(*scene)) scene {
	edit(&s)
	return s
}
