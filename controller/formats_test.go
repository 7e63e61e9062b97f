package controller_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// pinnedField is a field of an object, as "Kind name", before and after the repair.
type pinnedField struct{ object, path, old, new string }

// pinnedScenario is what the fixtures whose names start alike have in common.
type pinnedScenario struct {
	prefix string
	fields []pinnedField
	// moves are the claims that get a new volume, and keeps is the label app of pods that must run throughout.
	moves []string
	keeps string
	// deletes is an object, as "Kind name", that is gone when Flux retries.
	deletes string
	// rebinds is set where the claim data keeps its volume.
	rebinds bool
	// undoable are the moments before the point of no return.
	undoable []string
}

var (
	serviceField   = pinnedField{"Service peers", `{.spec.clusterIP}`, `10\..*`, "None"}
	configMapField = pinnedField{"ConfigMap settings", "{.data.key}", "a", "b"}
	strategyField  = pinnedField{"Deployment idle", "{.spec.strategy.type}", "RollingUpdate", "Recreate"}
	templateField  = pinnedField{"StatefulSet db", "{.spec.volumeClaimTemplates[0].spec.resources.requests.storage}", "1Gi", "2Gi"}
	modeField      = pinnedField{"PersistentVolumeClaim data", "{.status.accessModes[*]}", "ReadWriteOnce", "ReadWriteMany"}
	webField       = replicasField("Deployment web", "1")
)

func replicasField(object, replicas string) pinnedField {
	return pinnedField{object, "{.spec.replicas}/{.status.readyReplicas}", replicas + "/" + replicas, replicas + "/" + replicas}
}

func sizeField(claim string) pinnedField {
	return pinnedField{"PersistentVolumeClaim " + claim, "{.status.capacity.storage}", "1Gi", "2Gi"}
}

// pinnedScenarios has the longer of two prefixes first.
var pinnedScenarios = []pinnedScenario{
	{prefix: "recreate-service", fields: []pinnedField{serviceField}, undoable: []string{"holding", "deleted"}},
	{prefix: "recreate-object", fields: []pinnedField{configMapField}, undoable: []string{"deleted"}},
	{prefix: "recreate-stateless", fields: []pinnedField{{"EndpointSlice outside", "{.addressType}", "IPv4", "IPv6"}}, undoable: []string{"deleted"}},
	{prefix: "recreate-custom", fields: []pinnedField{{"Widget w", "{.spec.zone}", "a", "b"}}, undoable: []string{"deleted"}},
	{prefix: "switch-strategy", fields: []pinnedField{strategyField}, keeps: "idle", undoable: []string{"patched"}},
	{prefix: "drop-field", fields: []pinnedField{{"Service peers", "{.spec.ports[*].port}", "8080", "9090"}}, undoable: []string{"patched"}},
	{prefix: "adopt-object", undoable: []string{"patched"},
		fields: []pinnedField{{"ConfigMap found", `{.metadata.annotations.meta\.helm\.sh/release-name}`, "", "app"}}},
	{prefix: "trim-stored-versions", undoable: []string{"storing", "patched"}, fields: []pinnedField{
		{"CustomResourceDefinition widgets", "{.status.storedVersions[*]}", "v1beta1 v1", "v1"}, {"Widget w", "{.spec.zone}", "a", "a"},
		{"Widget x", "{.spec.zone} in {.metadata.managedFields[0].apiVersion}", "b in .*", "b in .*/v1"}}},
	{prefix: "make-way", deletes: "Service old", undoable: []string{"deleted"}},
	{prefix: "rerun-job", deletes: "Job setup", undoable: []string{"waiting"}},
	{prefix: "rerun-pod", deletes: "Pod once", undoable: []string{"frozen"}},
	{prefix: "delete-hook", deletes: "Job setup", undoable: []string{"frozen"}},
	{prefix: "orphan-workload", keeps: "web", undoable: []string{"deleted"},
		fields: []pinnedField{{"Deployment web", "{.spec.selector.matchLabels.tier}", "old", "new"}, webField}},
	{prefix: "orphan-statefulset-replacing", undoable: []string{"pods"}, fields: []pinnedField{
		{"StatefulSet cache", "{.spec.serviceName}", "cache", "peers"}, replicasField("StatefulSet cache", "2"),
		{"Pod cache-0", "{.spec.subdomain}", "cache", "peers"}, {"Pod cache-1", "{.spec.subdomain}", "cache", "peers"}}},
	{prefix: "orphan-statefulset", keeps: "db", undoable: []string{"deleted"}, fields: []pinnedField{
		templateField, {"StatefulSet db", "{.spec.selector.matchLabels.tier}", "", "db"}, replicasField("StatefulSet db", "1"),
		{"StatefulSet cache", "{.spec.serviceName}", "cache", "peers"}, {"Pod cache-0", "{.spec.subdomain}", "cache", "peers"}}},
	{prefix: "migrate-pvc-cronjob", moves: []string{"data"}, undoable: []string{""},
		fields: []pinnedField{modeField, webField, {"CronJob nightly", "{.spec.suspend}", "false", "false"}}},
	{prefix: "migrate-pvc-shared", moves: []string{"data"}, undoable: []string{"fenced"},
		fields: []pinnedField{modeField, webField, replicasField("Deployment reader", "1")}},
	{prefix: "migrate-pvc", fields: []pinnedField{modeField, webField}, moves: []string{"data"},
		undoable: []string{"warm-copy", "catch-up", "standing-by", "fenced", "final-copy"}},
	{prefix: "rebind-pvc", fields: []pinnedField{modeField, webField}, rebinds: true, undoable: []string{"fenced"}},
	{prefix: "restore-backup", fields: []pinnedField{webField}, moves: []string{"data"}, undoable: []string{"copying", "fenced"}},
	{prefix: "two-namespaces", moves: []string{"data", "two-namespaces-fenced-b/data"}, undoable: []string{"fenced"}, fields: []pinnedField{
		modeField, webField, replicasField("Deployment two-namespaces-fenced-b/idle", "1"),
		{"PersistentVolumeClaim two-namespaces-fenced-b/data", modeField.path, modeField.old, modeField.new}}},
	{prefix: "statefulset-claims-expanding", keeps: "db",
		fields: []pinnedField{templateField, sizeField("data-db-0"), replicasField("StatefulSet db", "1")}},
	{prefix: "statefulset-claims-unbound", fields: []pinnedField{
		{"PersistentVolumeClaim data-db-0", "{.spec.storageClassName}", "never", "standard"}, replicasField("StatefulSet db", "1")}},
	{prefix: "statefulset-claims", moves: []string{"data-db-0", "data-db-1"}, undoable: []string{"orphaned"},
		fields: []pinnedField{templateField, sizeField("data-db-0"), sizeField("data-db-1"), replicasField("StatefulSet db", "2")}},
	{prefix: "every-remedy", moves: []string{"data"}, keeps: "agent", deletes: "Job setup", fields: []pinnedField{
		serviceField, configMapField, strategyField, templateField, modeField, webField,
		{"DaemonSet agent", "{.spec.selector.matchLabels.tier}", "", "node"}}},
}

// Many runs share the API server, so each looks seldom, and may take long.
const pinnedTimeout, pinnedPoll = 3 * time.Minute, 400 * time.Millisecond

// pinnedCounts is how many fixtures each folder of testdata has.
var pinnedCounts = map[string]int{"format1": 41, "format2": 85}

// TestReleasedFormats is not parallel, because restoring restarts the cluster's controllers.
func TestReleasedFormats(t *testing.T) {
	all := loadPinned(t)
	t.Run("go on", func(t *testing.T) { playPinned(t, all, (*pinnedRun).goOn) })
	t.Run("abort", func(t *testing.T) {
		playPinned(t, slices.DeleteFunc(all, func(p pinned) bool { return !slices.Contains(p.undoable, p.moment) }), (*pinnedRun).abort)
	})
}

// pinned is one fixture.
type pinned struct {
	pinnedScenario
	format, name, moment string
	objects              []unstructured.Unstructured
}

func loadPinned(t *testing.T) (all []pinned) {
	g := NewWithT(t)
	for format, count := range pinnedCounts {
		paths, err := filepath.Glob(filepath.Join("testdata", format, "*.json"))
		g.Expect(paths, err).To(HaveLen(count), "no fixture is ever removed")
		for _, path := range paths {
			data, err := os.ReadFile(path)
			g.Expect(err).NotTo(HaveOccurred())
			var list unstructured.UnstructuredList
			g.Expect(list.UnmarshalJSON(data)).To(Succeed())
			name := strings.TrimSuffix(filepath.Base(path), ".json")
			scenario := pinnedScenarios[slices.IndexFunc(pinnedScenarios, func(s pinnedScenario) bool { return strings.HasPrefix(name, s.prefix) })]
			all = append(all, pinned{scenario, format, name, strings.TrimPrefix(name[len(scenario.prefix):], "-"), list.Items})
		}
	}
	// The longest come first, so that the short ones fill the end.
	slices.SortFunc(all, func(a, b pinned) int {
		return cmp.Or(len(b.moves)-len(a.moves), cmp.Compare(a.name, b.name), cmp.Compare(a.format, b.format))
	})
	return all
}

// playPinned runs many at once, since they mostly wait. With t.Parallel they would run beside other tests' Restore.
func playPinned(t *testing.T, all []pinned, play func(*pinnedRun)) {
	var objects []unstructured.Unstructured
	for _, p := range all {
		objects = append(objects, p.objects...)
	}
	apitest.Restore(t, objects)
	var runs sync.WaitGroup
	turns := make(chan struct{}, 12)
	for _, p := range all {
		turns <- struct{}{}
		runs.Go(func() {
			defer func() { <-turns }()
			t.Run(p.format+"-"+p.name, func(t *testing.T) {
				r := &pinnedRun{pinned: p, t: t, g: NewWithT(t)}
				plans := pinnedObjects[v1alpha1.Remediation](r, "Remediation")
				r.plan = plans[slices.IndexFunc(plans, func(rem v1alpha1.Remediation) bool { return !rem.Status.Phase.Finished() })]
				r.ns = apitest.Existing(t, r.plan.Namespace)
				r.release = r.ns.Release("app")
				play(r)
			})
		})
	}
	runs.Wait()
}

// pinnedRun is a restored fixture under today's controller.
type pinnedRun struct {
	pinned
	t       *testing.T
	g       *WithT
	ns      *apitest.Namespace
	release *apitest.Release
	// plan is the Remediation that has not ended, as the fixture has it.
	plan v1alpha1.Remediation
}

// pinnedObjects returns the fixture's objects of a kind.
func pinnedObjects[T any](r *pinnedRun, kind string) (all []T) {
	for _, obj := range r.objects {
		if obj.GetKind() == kind {
			var typed T
			r.g.Expect(runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &typed)).To(Succeed())
			all = append(all, typed)
		}
	}
	return all
}

func (r *pinnedRun) goOn() {
	r.startController()
	run := r.plan.Status.Run
	switch {
	case run == nil:
		// An ID that somebody has already put into Git must still start the plan.
		r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, r.plan.Status.PlanID))
		r.release.ObserveSuspension()
	case run.Stage == v1alpha1.StageHolding:
		r.release.ObserveSuspension()
	case run.Stop != nil:
		r.expectUndone(run.Stop.Phase)
		return
	}
	if !conditions.IsReady(r.release.Get()) {
		r.await("Flux to be asked to retry", func(g Gomega, _ *v1alpha1.Remediation) {
			g.Expect(r.release.Get().Annotations).To(HaveKey(meta.ForceRequestAnnotation))
		})
		// This comes before the upgrade, which would create whatever is missing.
		r.expectState(true)
		if r.deletes != "" {
			r.g.Expect(r.live(r.g, r.deletes)).To(BeNil(), "%s is out of Helm's way", r.deletes)
		}
		r.release.Retry()
	}
	rem := r.awaitEnd(v1alpha1.PhaseSucceeded)
	r.expectState(true)
	r.g.Expect(rem.Status.Backups).To(HaveLen(len(r.moves)))
}

func (r *pinnedRun) abort() {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`))
	r.g.Expect(r.ns.Client.Patch(r.t.Context(), r.plan.DeepCopy(), patch)).To(Succeed())
	r.startController()
	r.expectUndone(v1alpha1.PhaseAborted)
}

func (r *pinnedRun) startController() {
	// The fixtures' steps began long ago.
	const century = 100 * 365 * 24 * time.Hour
	options := controller.Options{
		MetricsAddr: "0", HealthAddr: "0", Logger: logr.New(ctrllog.NullLogSink{}),
		Namespace: r.ns.Name, Concurrent: 1, ConcurrentMigrations: 1, Retention: century,
	}
	options.Limits.Step, options.Limits.Job = century, century
	options.Mover.Image, options.Mover.StallTimeout = "helm-remediator:dev", time.Minute
	options.RecreateKinds = []schema.GroupKind{{Group: r.group(), Kind: "Widget"}}
	if r.rebinds {
		options.Drivers.Rebind = []string{r.onlyVolume().Annotations["pv.kubernetes.io/provisioned-by"]}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := controller.Run(ctx, r.ns.Config, options); err != nil && ctx.Err() == nil {
			r.t.Errorf("the controller has ended: %v", err)
		}
	})
	r.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (r *pinnedRun) eventually(what string, check func(Gomega)) {
	r.t.Helper()
	r.g.Eventually(check, pinnedTimeout, pinnedPoll).Should(Succeed(), "waiting for %s", what)
}

// await gives up once the plan has ended and check still fails.
func (r *pinnedRun) await(what string, check func(Gomega, *v1alpha1.Remediation)) (rem *v1alpha1.Remediation) {
	r.t.Helper()
	r.g.Eventually(func(g Gomega) {
		if rem = apitest.Get[v1alpha1.Remediation](r.ns, r.plan.Name); rem.Status.Phase.Finished() {
			g = NewGomega(func(message string, _ ...int) {
				StopTrying(fmt.Sprintf("the plan is %s: %s\n%s", rem.Status.Phase, rem.Status.Message, message)).Now()
			})
		}
		check(g, rem)
	}, pinnedTimeout, pinnedPoll).Should(Succeed(), func() string {
		return fmt.Sprintf("waiting for %s, while the plan says: %s", what, rem.Status.Message)
	})
	return rem
}

func (r *pinnedRun) awaitEnd(phase v1alpha1.Phase) *v1alpha1.Remediation {
	r.t.Helper()
	rem := r.await("the plan to end", func(g Gomega, rem *v1alpha1.Remediation) { g.Expect(rem.Status.Phase).To(Equal(phase)) })
	r.g.Expect(rem.UID).To(Equal(r.plan.UID))
	r.g.Expect(rem.Status.PlanID).To(Equal(r.plan.Status.PlanID))
	r.eventually("our finalizers to go", func(g Gomega) {
		var secrets corev1.SecretList
		r.list(&secrets, r.ns.Name)
		g.Expect(secrets.Items).To(HaveEach(HaveField("Finalizers", BeEmpty())))
		g.Expect(apitest.Get[v1alpha1.Remediation](r.ns, rem.Name).Finalizers).To(BeEmpty())
	})
	return rem
}

func (r *pinnedRun) expectUndone(phase v1alpha1.Phase) {
	r.g.Expect(r.awaitEnd(phase).Status.Backups).To(BeEmpty())
	r.expectState(false)
	before := pinnedObjects[metav1.PartialObjectMetadata](r, "HelmRelease")[0]
	r.g.Expect(r.release.Get().Annotations[meta.ForceRequestAnnotation]).To(Equal(before.Annotations[meta.ForceRequestAnnotation]), "Flux's last retry")
	if r.deletes != "" {
		r.g.Expect(r.live(r.g, r.deletes)).NotTo(BeNil(), r.deletes)
	}
	for _, obj := range r.objects {
		if obj.GetKind()+" "+obj.GetName() == r.deletes {
			r.g.Expect(r.live(r.g, r.deletes).GetUID()).To(Equal(obj.GetUID()), r.deletes)
		}
	}
	for _, was := range r.snapshots() {
		live := was.DeepCopy()
		r.g.Expect(r.ns.Client.Get(r.t.Context(), client.ObjectKeyFromObject(live), live)).To(Succeed())
		for _, part := range []string{"spec", "data"} {
			r.g.Expect([]any{live.Object[part]}).To(BeComparableTo([]any{was.Object[part]}), "%s %s", was.GetKind(), was.GetName())
		}
		r.g.Expect(labels.FormatLabels(live.GetLabels())).To(Equal(labels.FormatLabels(was.GetLabels())))
		r.g.Expect(live.GetAnnotations()).NotTo(HaveKey(v1alpha1.PlanAnnotation))
	}
}

// snapshots returns the objects as they were before the plan. One filed "for" a claim may already be a replacement,
// and a consumer's size is not a whole object.
func (r *pinnedRun) snapshots() (originals []unstructured.Unstructured) {
	for _, secret := range pinnedObjects[corev1.Secret](r, "Secret") {
		if holds := secret.Annotations["helm-remediator.dev/holds"]; holds == "" || holds == "plan" || strings.Contains(holds, " for ") ||
			strings.HasPrefix(holds, "Size of ") || !strings.HasPrefix(secret.Name, r.plan.Name) {
			continue
		}
		unzipped, err := gzip.NewReader(bytes.NewReader(secret.Data["content.json.gz"]))
		r.g.Expect(err).NotTo(HaveOccurred())
		var list unstructured.UnstructuredList
		r.g.Expect(json.NewDecoder(unzipped).Decode(&list)).To(Succeed())
		originals = append(originals, list.Items[0])
	}
	return originals
}

// group is the API group of the fixture's widgets.
func (r *pinnedRun) group() string { return r.ns.Name + ".example.com" }

func (r *pinnedRun) onlyVolume() corev1.PersistentVolume {
	volumes := pinnedObjects[corev1.PersistentVolume](r, "PersistentVolume")
	r.g.Expect(volumes).To(HaveLen(1))
	return volumes[0]
}

// live reads "Kind name", or returns nil.
func (r *pinnedRun) live(g Gomega, object string) *kube.Object {
	kind, name, _ := strings.Cut(object, " ")
	ref := kube.Ref{APIVersion: r.group() + "/v1", Kind: kind, Namespace: r.key(name).Namespace, Name: r.key(name).Name}
	for _, version := range []string{"v1", "apps/v1", "batch/v1", "discovery.k8s.io/v1"} {
		if apitest.Scheme.Recognizes(schema.FromAPIVersionAndKind(version, kind)) {
			ref.APIVersion = version
		}
	}
	if kind == kube.Definitions.Kind {
		ref = kube.Definitions.Named(name + "." + r.group())
	}
	obj, err := ref.Get(r.t.Context(), r.ns.Client)
	g.Expect(err).NotTo(HaveOccurred())
	return obj
}

// key reads "name" or "namespace/name".
func (r *pinnedRun) key(name string) client.ObjectKey {
	if namespace, name, qualified := strings.Cut(name, "/"); qualified {
		return client.ObjectKey{Namespace: namespace, Name: name}
	}
	return client.ObjectKey{Namespace: r.ns.Name, Name: name}
}

func (r *pinnedRun) list(into client.ObjectList, namespace string, options ...client.ListOption) {
	r.g.Expect(r.ns.Client.List(r.t.Context(), into, append(options, client.InNamespace(namespace))...)).To(Succeed())
}

// expectState waits for the cluster to be repaired, or as it was, with nothing of ours left but backups.
func (r *pinnedRun) expectState(repaired bool) {
	r.t.Helper()
	hr := r.release.Get()
	r.g.Expect(hr.Spec.Suspend).To(BeFalse(), "suspended")
	r.g.Expect(hr.Annotations).NotTo(HaveKey(v1alpha1.HoldAnnotation))
	r.g.Expect(hr.Finalizers).NotTo(ContainElement(v1alpha1.Finalizer))
	r.g.Expect(hr.Annotations).NotTo(HaveKey(v1alpha1.RestoreAnnotation))
	r.eventually("the objects", func(g Gomega) {
		for _, field := range r.fields {
			want := field.old
			if repaired {
				want = field.new
			}
			g.Expect(r.valueOf(g, field)).To(MatchRegexp("^"+want+"$"), "%s of %s", field.path, field.object)
		}
		for _, namespace := range pinnedObjects[corev1.Namespace](r, "Namespace") {
			r.checkPods(g, namespace.Name)
			r.checkClaims(g, namespace.Name, repaired)
		}
		for _, claim := range r.moves {
			r.checkMove(g, r.key(claim), repaired)
		}
		if r.rebinds {
			g.Expect(r.valueOf(g, pinnedField{object: modeField.object, path: "{.spec.volumeName}"})).To(Equal(r.onlyVolume().Name))
		}
		for _, backup := range pinnedObjects[corev1.PersistentVolumeClaim](r, "PersistentVolumeClaim") {
			if r.isEarlierBackup(backup) {
				g.Expect(apitest.Get[corev1.PersistentVolumeClaim](r.ns, backup.Name)).To(And(HaveField("UID", backup.UID), HaveField("Spec", backup.Spec)))
			}
		}
	})
}

func (r *pinnedRun) valueOf(g Gomega, field pinnedField) string {
	obj := r.live(g, field.object)
	g.Expect(obj).NotTo(BeNil(), field.object)
	var value strings.Builder
	path := jsonpath.New(field.object).AllowMissingKeys(true)
	g.Expect(path.Parse(field.path)).To(Succeed())
	g.Expect(path.Execute(&value, obj.Object)).To(Succeed())
	return value.String()
}

func (r *pinnedRun) checkPods(g Gomega, namespace string) {
	var movers batchv1.JobList
	r.list(&movers, namespace, client.HasLabels{v1alpha1.RoleLabel})
	g.Expect(movers.Items).To(BeEmpty(), "movers")
	var replicaSets appsv1.ReplicaSetList
	r.list(&replicaSets, namespace)
	for _, set := range replicaSets.Items {
		g.Expect(metav1.GetControllerOf(&set)).NotTo(BeNil(), "the owner of ReplicaSet %s", set.Name)
	}
	var pods corev1.PodList
	r.list(&pods, namespace)
	var uids []types.UID
	for _, pod := range pods.Items {
		g.Expect(pod.Labels).NotTo(HaveKey(v1alpha1.RoleLabel))
		if "Pod "+pod.Name != r.deletes {
			g.Expect(metav1.GetControllerOf(&pod)).NotTo(BeNil(), "the owner of pod %s", pod.Name)
		}
		uids = append(uids, pod.UID)
	}
	for _, pod := range pinnedObjects[corev1.Pod](r, "Pod") {
		if r.keeps != "" && pod.Labels["app"] == r.keeps {
			g.Expect(uids).To(ContainElement(pod.UID), "pod %s keeps running", pod.Name)
		}
	}
}

// isEarlierBackup reports whether a claim is the backup that an earlier plan has left.
func (r *pinnedRun) isEarlierBackup(claim corev1.PersistentVolumeClaim) bool {
	return claim.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleBackup && claim.Labels[v1alpha1.PlanLabel] != r.plan.Status.PlanID
}

func (r *pinnedRun) checkClaims(g Gomega, namespace string, repaired bool) {
	var claims corev1.PersistentVolumeClaimList
	r.list(&claims, namespace)
	for _, claim := range claims.Items {
		if role := claim.Labels[v1alpha1.RoleLabel]; role != v1alpha1.RoleBackup || !repaired && !r.isEarlierBackup(claim) {
			g.Expect(role).To(BeEmpty(), "claim %s is left", claim.Name)
		}
		g.Expect(claim.Status.Phase).To(Equal(corev1.ClaimBound), "claim %s", claim.Name)
		g.Expect(claim.Annotations).NotTo(HaveKey("helm-remediator.dev/nudge"))
		volume := &corev1.PersistentVolume{}
		g.Expect(r.ns.Client.Get(r.t.Context(), client.ObjectKey{Name: claim.Spec.VolumeName}, volume)).To(Succeed())
		g.Expect(volume.Spec.ClaimRef).To(HaveField("UID", claim.UID))
		g.Expect(volume.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimDelete), "the volume of %s", claim.Name)
		g.Expect(volume.Annotations).NotTo(Or(HaveKey(v1alpha1.MigrationAnnotation), HaveKey(v1alpha1.ReclaimPolicyAnnotation)))
	}
}

// checkMove sees that a claim and its backup are on the right ones of the volumes that the fixture has.
func (r *pinnedRun) checkMove(g Gomega, key client.ObjectKey, repaired bool) {
	var live corev1.PersistentVolumeClaimList
	r.list(&live, key.Namespace)
	was, is := r.volumesByRole(pinnedObjects[corev1.PersistentVolumeClaim](r, "PersistentVolumeClaim"), key), r.volumesByRole(live.Items, key)
	old, fresh := cmp.Or(was[v1alpha1.RoleBackup], was[""]), was[v1alpha1.RoleStaging]
	if was[""] != old {
		fresh = cmp.Or(fresh, was[""])
	}
	if repaired {
		g.Expect(is[v1alpha1.RoleBackup]).To(Equal(old), "the volume of the backup of %s", key)
		g.Expect(is[""]).To(And(Not(Equal(old)), Equal(cmp.Or(fresh, is[""]))), "the volume of %s", key)
		return
	}
	g.Expect(is[""]).To(Equal(old), "the volume of %s", key)
	volume := &corev1.PersistentVolume{}
	err := r.ns.Client.Get(r.t.Context(), client.ObjectKey{Name: fresh}, volume)
	if r.moment == "foreign-data" {
		g.Expect(volume.Spec.PersistentVolumeReclaimPolicy, err).To(Equal(corev1.PersistentVolumeReclaimRetain), "somebody's data is kept")
	} else {
		g.Expect(apierrors.IsNotFound(err)).To(BeTrue(), "the copy on volume %s is erased", fresh)
	}
}

// volumesByRole returns the volumes of a claim, under "", and of its helpers.
func (r *pinnedRun) volumesByRole(claims []corev1.PersistentVolumeClaim, key client.ObjectKey) map[string]string {
	volumes := map[string]string{}
	for _, claim := range claims {
		if claim.Namespace == key.Namespace && cmp.Or(claim.Annotations[v1alpha1.ClaimAnnotation], claim.Name) == key.Name && !r.isEarlierBackup(claim) {
			volumes[claim.Labels[v1alpha1.RoleLabel]] = claim.Spec.VolumeName
		}
	}
	return volumes
}
