package controller

// This test has written the fixtures beside it. It compiles in controller/ of commit 198298c: see README.md.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	rt "github.com/helm-remediator/helm-remediator/remediate/remedytest"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// lastWrite picks the controller's last write, by its "METHOD path" and the status that is stored after it.
type lastWrite func(line string, stored v1alpha1.RemediationStatus) bool

func stores(matcher OmegaMatcher) lastWrite {
	return func(_ string, stored v1alpha1.RemediationStatus) bool {
		matches, _ := matcher.Match(stored)
		return matches
	}
}

func begins(name string) lastWrite { return stores(withStep(name, v1alpha1.StepRunning)) }

func (during lastWrite) sends(pattern string) lastWrite {
	return func(line string, stored v1alpha1.RemediationStatus) bool {
		return during(line, stored) && regexp.MustCompile(pattern).MatchString(line)
	}
}

type moments map[string]lastWrite

// aroundRetry adds the moments of a plan whose point of no return is Flux's retry.
func aroundRetry(m moments) moments {
	m["retrying"], m["verifying"] = stores(inStage(v1alpha1.StageRetrying)), verifying
	return m
}

var (
	awaiting    = stores(inPhase(v1alpha1.PhaseAwaitingApproval))
	frozen      = stores(inStage(v1alpha1.StageRepairing))
	verifying   = stores(inStage(v1alpha1.StageVerifying))
	deleted     = begins("recreate").sends("^DELETE")
	claimIsGone = begins("cut-over").sends("^DELETE .*/persistentvolumeclaims/")
)

// recording is one scenario on its way to one moment.
type recording struct {
	*rig
	moment string
	// standing is the release's standing consent. Without one, the plan is approved by its ID.
	standing string

	mu     sync.Mutex
	last   lastWrite
	stored v1alpha1.RemediationStatus
	ended  bool
}

type scenario struct {
	stall   func(*recording)
	moments moments
}

func upgrade(from, to string, edits ...apitest.Edit) func(*recording) {
	return func(r *recording) { r.rig = r.fail(from, to, edits...) }
}

func allowing(words string, stall func(*recording)) func(*recording) {
	return func(r *recording) {
		stall(r)
		r.standing = words
		r.release.Update(apitest.Annotation(v1alpha1.AllowAnnotation, words))
	}
}

func without(manifest string) string { return strings.ReplaceAll(manifest, ", tier: none", "") }

func db(tier, spec, class, size string) string {
	return without(rt.Workload("StatefulSet", "db", tier, spec+rt.Templates(class, size, "data")))
}

func cacheSet(spec string) string { return rt.Workload("StatefulSet", "cache", "old", spec) }

func slice(spec string) string {
	return "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: outside}, " + spec + "}"
}

func once(argument string) string {
	return "{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: c, image: c, args: [" + argument + "]}]}}"
}

func named(name, spec string) string { return strings.Replace(rt.Service(spec), "peers", name, 1) }

func port(number string) string {
	return strings.Replace(rt.Service(""), "{port: 80}", "{name: http, port: "+number+"}", 1)
}

func (r *recording) widgets() *rt.Run { return &rt.Run{NS: r.ns} }

func (r *recording) awaitWidgets(version string) {
	r.ns.Eventually("widgets", func(g Gomega) {
		g.Expect(kube.Ref{APIVersion: r.widgets().Group() + "/" + version, Kind: "Widget"}.List(r.t.Context(), r.ns.Client)).Error().To(Succeed())
	})
}

func (r *recording) awaitJob() {
	r.ns.Eventually("the Job", func(g Gomega) { g.Expect(apitest.Get[batchv1.Job](r.ns, "setup").Status.CompletionTime).NotTo(BeNil()) })
}

var (
	idle, idleRecreated = rt.Workload("Deployment", "idle", "old", ""), rt.Workload("Deployment", "idle", "old", "strategy: {type: Recreate}")
	migration           = upgrade(exclusiveClaim, sharedClaim)
)

var scenarios = map[string]scenario{
	"recreate-service": {allowing("recreate-service", upgrade(withAddress, headless, apitest.ServerSide)), aroundRetry(moments{
		"holding": stores(inStage(v1alpha1.StageHolding)).sends("^PATCH .*/helmreleases/"), "deleted": deleted, "upgraded": verifying,
		"asked": stores(inStage(v1alpha1.StageRetrying)).sends("^PATCH .*/helmreleases/"), "releasing": stores(inStage(v1alpha1.StageReleasing)),
	})},
	"recreate-object": {upgrade(rt.Sealed("ConfigMap", "a"), rt.Sealed("ConfigMap", "b")), aroundRetry(moments{"deleted": deleted})},
	"recreate-stateless": {
		upgrade(slice("addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]"), slice("addressType: IPv6, endpoints: [{addresses: ['2001:db8::1']}]")),
		aroundRetry(moments{"awaiting": awaiting, "deleted": deleted}),
	},
	"switch-strategy": {upgrade(idle, idleRecreated, apitest.ServerSide), aroundRetry(moments{"patched": begins("patch").sends("^PATCH .*/deployments/")})},
	"orphan-workload": {upgrade(rt.Web(), rt.Workload("Deployment", "web", "new", "")), aroundRetry(moments{"deleted": deleted})},
	"orphan-statefulset": {
		upgrade(db("none", "", apitest.Standard, "1Gi")+cacheSet("serviceName: cache"), db("db", "", apitest.Standard, "2Gi")+cacheSet("serviceName: peers")),
		aroundRetry(moments{"deleted": deleted}),
	},
	"orphan-statefulset-replacing": {
		upgrade(cacheSet("replicas: 2, serviceName: cache"), cacheSet("replicas: 2, serviceName: peers")),
		moments{"pods": begins("adopt-pods").sends("^DELETE .*/pods/")},
	},
	"rerun-job": {func(r *recording) {
		if r.moment == "waiting" {
			r.ns.Pause(apitest.Exit)
		}
		allowing("rerun-job", upgrade(rt.Job(""), rt.Job("hostname: other")))(r)
	}, moments{"waiting": begins("await-job"), "deleting": begins("delete-job"), "deleted": begins("delete-job").sends("^DELETE"), "verifying": verifying}},
	"rerun-pod": {func(r *recording) {
		upgrade(once("a"), once("b"))(r)
		r.ns.Eventually("the pod", func(g Gomega) { g.Expect(apitest.Get[corev1.Pod](r.ns, "once")).To(Satisfy(kube.PodEnded)) })
	}, moments{"awaiting": awaiting, "frozen": frozen, "deleting": begins("delete-pod"), "deleted": begins("delete-pod").sends("^DELETE")}},
	"delete-hook": {func(r *recording) {
		hook := strings.Replace(rt.Job(""), "metadata: {", "metadata: {annotations: {helm.sh/hook: pre-upgrade}, ", 1)
		r.release = r.ns.Install(withAddress)
		r.ns.Create(hook)
		r.awaitJob()
		r.release.FailAtHook(`warning: Hook pre-upgrade app/templates/job.yaml failed: jobs.batch "setup" already exists`,
			apitest.Hook{Manifest: hook, Policy: "hook-succeeded", FailedAt: time.Now()})
	}, moments{"awaiting": awaiting, "frozen": frozen, "deleting": begins("delete-hook"), "deleted": begins("delete-hook").sends("^DELETE")}},
	"make-way": {func(r *recording) {
		r.release = r.ns.Install(named("old", ""))
		r.release.FailUpgrade(named("new", "clusterIP: "+apitest.Get[corev1.Service](r.ns, "old").Spec.ClusterIP))
	}, aroundRetry(moments{"awaiting": awaiting, "deleted": begins("make-way").sends("^DELETE")})},
	"adopt-object": {func(r *recording) {
		r.release = r.ns.Install(withAddress)
		r.ns.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: found}}")
		r.release.FailUnstored(fmt.Sprintf(`unable to continue with update: ConfigMap "found" in namespace %q exists and cannot be imported `+
			`into the current release: invalid ownership metadata`, r.ns.Name))
	}, aroundRetry(moments{"awaiting": awaiting, "patched": begins("adopt").sends("^PATCH .*/configmaps/")})},
	"drop-field": {func(r *recording) {
		r.release = r.ns.Install(port("80"))
		r.Expect(r.ns.Client.Patch(r.t.Context(), r.service(), client.RawPatch(types.JSONPatchType,
			[]byte(`[{"op": "add", "path": "/spec/ports/0/port", "value": 8080}]`)), client.FieldOwner("kubectl-patch"))).To(Succeed())
		r.release.FailUpgrade(port("9090"))
	}, aroundRetry(moments{"awaiting": awaiting, "patched": begins("drop-field").sends("^PATCH .*/services/")})},
	"recreate-custom": {func(r *recording) {
		w := r.widgets()
		r.ns.Create(w.Definition(rt.Version("v1", true, "properties: {zone: {type: string}}, x-kubernetes-validations: [{rule: self.zone == oldSelf.zone}]")))
		r.awaitWidgets("v1")
		upgrade(w.Widget("v1", "w", "zone: a"), w.Widget("v1", "w", "zone: b"))(r)
	}, aroundRetry(moments{"awaiting": awaiting, "deleted": deleted})},
	"trim-stored-versions": {func(r *recording) {
		const zoned = "properties: {zone: {type: string}}"
		w := r.widgets()
		r.release = r.ns.Install(w.Definition(rt.Version("v1beta1", true, zoned)))
		r.awaitWidgets("v1beta1")
		r.ns.Create(w.Widget("v1beta1", "w", "zone: a") + w.Widget("v1beta1", "x", "zone: b"))
		r.release.Upgrade(w.Definition(rt.Version("v1beta1", false, zoned), rt.Version("v1", true, zoned)))
		r.awaitWidgets("v1")
		r.release.FailUpgrade(w.Definition(rt.Version("v1", true, zoned)))
	}, aroundRetry(moments{
		"awaiting": awaiting, "storing": begins("store-anew").sends("^PATCH .*/widgets/"),
		"patched": begins("trim-versions").sends("^PATCH .*/customresourcedefinitions/"),
	})},
	"migrate-pvc": {func(r *recording) {
		if r.moment == "warm-copy" {
			r.ns.Pause(apitest.Exit)
		}
		migration(r)
	}, moments{
		"warm-copy": begins("copy-warm"), "standing-by": begins("await-standby"), "fenced": begins("check-fence"), "final-copy": begins("copy-final"),
		"claim-deleted": claimIsGone, "cut-over": begins("bind"), "cleaning-up": begins("remove-staging"), "verifying": verifying,
		"undoing": stores(HaveField("Run.Stop", Not(BeNil()))),
	}},
	"migrate-pvc-shared": {func(r *recording) {
		migration(r)
		r.ns.Create(rt.Workload("Deployment", "reader", "old", "", "data"))
		r.ns.Settle()
	}, moments{"awaiting": awaiting, "fenced": begins("check-fence")}},
	"rebind-pvc": {migration, moments{
		"awaiting": awaiting, "fenced": begins("check-fence"), "cut-over": begins("bind"),
		"claim-deleted": begins("rebind").sends("^DELETE .*/persistentvolumeclaims/"),
	}},
	"statefulset-claims": {
		upgrade(db("old", "replicas: 2, ", apitest.Standard, "1Gi"), db("old", "replicas: 2, ", apitest.Standard, "2Gi"), rt.MigrateClaims), moments{
			"awaiting": awaiting, "orphaned": begins("fence"), "claim-deleted": claimIsGone,
			"second-replica": stores(And(withStep("cut-over", v1alpha1.StepDone), withStep("fence", v1alpha1.StepRunning))),
		},
	},
	"statefulset-claims-expanding": {
		upgrade(db("old", "", apitest.Expandable, "1Gi"), db("old", "", apitest.Expandable, "2Gi"), rt.MigrateClaims), moments{"": begins("expand")},
	},
	"statefulset-claims-unbound": {
		upgrade(db("old", "", apitest.Never, "1Gi"), db("old", "", apitest.Standard, "1Gi"), rt.MigrateClaims), moments{"": begins("discard")},
	},
	"restore-backup": {func(r *recording) {
		allowing("migrate-pvc", migration)(r)
		r.play(func() bool { return r.plan().Status.Phase == v1alpha1.PhaseSucceeded })
		r.standing = ""
		r.release.Update(apitest.Annotation(v1alpha1.RestoreAnnotation, r.ns.Name+"/"+r.plan().Status.Backups[0].Name))
	}, moments{
		"awaiting": awaiting, "copying": begins("copy-backup"), "fenced": begins("check-fence"), "claim-deleted": claimIsGone,
		"cut-over": begins("bind"), "verifying": verifying,
	}},
	"every-remedy": {upgrade(
		withAddress+rt.Sealed("ConfigMap", "a")+idle+db("old", "", apitest.Standard, "1Gi")+exclusiveClaim+rt.Job("")+without(rt.Workload("DaemonSet", "agent", "none", "")),
		headless+rt.Sealed("ConfigMap", "b")+idleRecreated+db("old", "", apitest.Standard, "2Gi")+sharedClaim+rt.Job("hostname: other")+rt.Workload("DaemonSet", "agent", "node", ""),
		apitest.ServerSide), moments{"awaiting": awaiting}},
}

// TestRecord writes the fixtures that are missing.
func TestRecord(t *testing.T) {
	for prefix, s := range scenarios {
		for moment, last := range s.moments {
			name := strings.TrimSuffix(prefix+"-"+moment, "-")
			path := "testdata/format2/" + name + ".json"
			if _, err := os.Stat(path); err == nil {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				if deadline, set := t.Deadline(); set && time.Until(deadline) < 40*time.Second {
					t.Skip("run the test again for the rest")
				}
				r := newRecording(t, name, moment)
				s.stall(r)
				r.last, r.stored = last, v1alpha1.RemediationStatus{}
				if moment == "copying" {
					r.ns.Pause(apitest.Exit, func(pod client.Object) bool { return strings.HasPrefix(pod.GetName(), "data-restore-") })
				}
				r.play(func() bool { return r.ended })
				if moment == "upgraded" {
					r.release.Retry()
				}
				var was []byte
				for now := r.dump(); !bytes.Equal(now, was); was, now = now, r.dump() {
					time.Sleep(2 * time.Second)
				}
				r.Expect(os.WriteFile(path, was, 0o644)).To(Succeed())
			})
		}
	}
}

func newRecording(t *testing.T, name, moment string) *recording {
	r := &recording{rig: &rig{WithT: NewWithT(t), t: t, ns: apitest.Existing(t, name+"-2"), server: &faultyServer{}}, moment: moment}
	r.Expect(r.ns.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.ns.Name}})).To(Succeed())
	options := Options{ConcurrentMigrations: 1, Retention: 24 * time.Hour, Limits: step.Limits{Step: rt.StepLimit, Job: rt.StepLimit}}
	options.Mover = mover.Settings{Image: "helm-remediator:dev", StallTimeout: time.Minute}
	options.RecreateKinds = []schema.GroupKind{{Group: r.widgets().Group(), Kind: "Widget"}}
	if strings.HasPrefix(name, "rebind-pvc") {
		options.Drivers.Rebind = []string{"e2e.helm-remediator.dev/directory"}
	}
	if moment != "final-copy" {
		r.ns.Pause(apitest.Exit, func(pod client.Object) bool { return strings.Contains(pod.GetName(), "-standby-") })
	}
	config := rest.CopyConfig(r.ns.Config)
	config.UserAgent = v1alpha1.Component
	config.Wrap(r.server.wrap)
	r.server.set(r.pass)
	var err error
	r.reconciler, err = newReconciler(t.Context(), config, options, labels.Everything(),
		liveCache{client.NewNamespacedClient(r.ns.Client, r.ns.Name)}, r.ns.Client.RESTMapper())
	r.Expect(err).NotTo(HaveOccurred())
	r.reconciler.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
	t.Cleanup(r.reconciler.queue.ShutDown)
	return r
}

// pass lets the controller's requests through until its last write, and none after that.
func (r *recording) pass(request *http.Request, next http.RoundTripper) (*http.Response, error) {
	if request.Method == http.MethodGet || request.URL.Query().Has("dryRun") {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return nil, errors.New("the controller has ended")
	}
	response, err := next.RoundTrip(request)
	if err != nil || response.StatusCode >= 300 || r.last == nil {
		return response, err
	}
	if strings.Contains(request.URL.Path, "/remediations/") && strings.HasSuffix(request.URL.Path, "/status") {
		rem := &v1alpha1.Remediation{}
		body, _ := request.GetBody()
		r.Expect(json.NewDecoder(body).Decode(rem)).To(Succeed())
		r.stored = rem.Status
		if r.moment == "undoing" && begins("check-fence")("", r.stored) || r.moment == "releasing" && begins("confirm")("", r.stored) {
			r.Expect(r.ns.Client.Patch(r.t.Context(), rem, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`)))).To(Succeed())
		}
	}
	r.ended = r.last(lineOf(request), r.stored)
	return response, nil
}

// play makes passes, and acts between them as the user and Flux would.
func (r *recording) play(done func() bool) {
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		_, err := r.reconciler.Reconcile(r.t.Context(), reconcile.Request{NamespacedName: r.release.Key})
		if done() {
			return
		}
		if m, ok := r.reconciler.memos.Load(r.release.Key); ok && m.(*memo).connection != nil && r.moment != "final-copy" {
			m.(*memo).connection.clients.Attach = r.answer
		}
		hr, status := r.release.Get(), r.plan().Status
		switch {
		case time.Now().After(deadline), status.Phase == v1alpha1.PhaseBlocked, status.Phase == v1alpha1.PhaseFailed:
			r.t.Fatal(status.Phase, status.Message, err)
		case status.Phase == v1alpha1.PhaseAwaitingApproval && r.standing == "":
			r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, status.PlanID))
		case hr.Spec.Suspend && hr.Status.ObservedGeneration < hr.Generation:
			r.release.ObserveSuspension()
		case status.Phase == v1alpha1.PhaseRunning && status.Run.Stage == v1alpha1.StageVerifying && hr.Status.UpgradeFailures > 0:
			r.release.Retry()
		}
	}
}

// lastPasses holds, by pod, the stop for which a mover has made its last pass.
var lastPasses sync.Map

// answer is a stand-in for a mover that stands by, and whose last pass takes no time.
func (r *recording) answer(_ context.Context, pod *corev1.Pod, _ string, in io.Reader, out io.Writer) error {
	var request mover.Request
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return err
	}
	if request.Stop != "" {
		lastPasses.Store(pod.UID, request.Stop)
	}
	reply := mover.Reply{To: request.Number, State: mover.Waiting}
	if stop, ok := lastPasses.Load(pod.UID); ok {
		reply.State, reply.Report = mover.Finished, &mover.Report{Pass: mover.Final, ID: request.ID, Stop: stop.(string), Files: 3, Bytes: 4096}
	}
	return json.NewEncoder(out).Encode(reply)
}

// kinds are all that the scenarios' namespaces hold, but for events and widgets.
var kinds = strings.Fields(`source.toolkit.fluxcd.io/v1:HelmChart helm.toolkit.fluxcd.io/v2:HelmRelease helm-remediator.dev/v1alpha1:Remediation
	v1:Secret v1:ConfigMap v1:Service v1:PersistentVolumeClaim v1:Pod apps/v1:Deployment apps/v1:ReplicaSet apps/v1:StatefulSet apps/v1:DaemonSet
	apps/v1:ControllerRevision batch/v1:Job coordination.k8s.io/v1:Lease discovery.k8s.io/v1:EndpointSlice`)

// dump lists the namespace with its volumes, its Services' addresses and its definition, one object to a line.
func (r *recording) dump() []byte {
	var lines [][]byte
	add := func(kind kube.Ref, path, value string) (added []*kube.Object) {
		objects, err := kind.List(r.t.Context(), r.ns.Client)
		r.Expect(err).NotTo(HaveOccurred())
		for _, obj := range objects {
			if kube.Text(obj, path) == value {
				line, err := json.Marshal(obj.Object)
				r.Expect(err).NotTo(HaveOccurred())
				lines, added = append(lines, line), append(added, obj)
			}
		}
		return added
	}
	add(kube.Ref{APIVersion: "v1", Kind: "Namespace"}, "metadata.name", r.ns.Name)
	add(kube.Ref{APIVersion: "v1", Kind: "PersistentVolume"}, "spec.claimRef.namespace", r.ns.Name)
	add(kube.Ref{APIVersion: "networking.k8s.io/v1", Kind: "IPAddress"}, "spec.parentRef.namespace", r.ns.Name)
	for _, crd := range add(kube.Definitions, "spec.group", r.widgets().Group()) {
		// Each object is listed in the version in which it is stored, which is the one that it was last written in.
		for _, version := range kube.Items(kube.Value(crd, "spec.versions")) {
			kind := kube.Ref{APIVersion: r.widgets().Group() + "/" + version["name"].(string), Kind: "Widget", Namespace: r.ns.Name}
			objects, err := kind.List(r.t.Context(), r.ns.Client)
			r.Expect(err).NotTo(HaveOccurred())
			for _, obj := range objects {
				if obj.GetManagedFields()[0].APIVersion == kind.APIVersion {
					add(kind, "metadata.name", obj.GetName())
				}
			}
		}
	}
	for _, kind := range kinds {
		version, name, _ := strings.Cut(kind, ":")
		add(kube.Ref{APIVersion: version, Kind: name, Namespace: r.ns.Name}, "metadata.namespace", r.ns.Name)
	}
	return fmt.Appendf(nil, "{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n%s\n]}\n", bytes.Join(lines, []byte(",\n")))
}
