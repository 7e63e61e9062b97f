package cause

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

func notReadyFor(reason, message string) string {
	return fmt.Sprintf(`{type: Ready, status: "False", reason: %s, message: %q}`, reason, message)
}

func widget(metadata, status string) string {
	return "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, " + metadata + "}, status: {" + status + "}}"
}

func TestReadyReleaseCostsNothing(t *testing.T) {
	g := NewWithT(t)
	// Any request would panic, for want of a client.
	g.Expect(Look(t.Context(), Request{Release: scene{conditions: `{type: Ready, status: "True"}`}.release(g)})).To(Equal(&Diagnosis{}))
}

func TestWaits(t *testing.T) {
	const balancer = "{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, clusterIP: 10.0.0.1}}"
	const listed = "timeout waiting for: [Widget/shop/w status: 'InProgress']"
	const expiring = "{apiVersion: batch/v1, kind: Job, metadata: {name: seed}, spec: {ttlSecondsAfterFinished: 60}}"
	well := scene{chart: deployment(plainSpec), live: liveDeployment(available)}
	custom := func(live string) scene { return scene{failure: listed, chart: widget("", ""), live: live} }
	play(t, map[string]scene{
		"passed": well.gives(Passed, retry).not("then "),
		"rate limiter": well.with(func(s *scene) {
			s.failure = "client rate limiter Wait returned an error: rate: Wait(n=1) would exceed context deadline"
		}).gives(Passed),
		"connection":  well.with(func(s *scene) { s.failure = "dial tcp 10.0.0.1:443: connect: connection refused" }).gives(Passed),
		"expired Job": scene{chart: expiring}.gives(Passed, retry).not("undoes"),
		"missing Job": scene{chart: strings.Replace(expiring, "ttlSecondsAfterFinished", "backoffLimit", 1)}.gives(ObjectMissing),
		"awaited Job": scene{chart: expiring, failure: "timeout waiting for: [Job/shop/seed status: 'InProgress']"}.gives(ObjectMissing),
		"cleaned up":  scene{chart: deployment(plainSpec), spec: "upgrade: {cleanupOnFail: true}"}.gives(Unknown, "has undone"),
		"may not list": well.with(func(s *scene) {
			s.failure = timedOut + `: pods is forbidden: User "a" cannot list resource "pods" in API group ""`
		}).gives(Forbidden),
		"older record":    well.with(func(s *scene) { s.failure, s.description = "connection refused", timedOut }).gives(Unknown),
		"held":            well.with(func(s *scene) { s.spec, s.annotations = "suspend: true", v1alpha1.HoldAnnotation+": app-a1" }).gives(Suspended, "Do not resume").not("flux resume"),
		"unheard of":      well.with(func(s *scene) { s.failure = "something new" }).gives(Unknown),
		"suspended":       well.with(func(s *scene) { s.spec = "suspend: true" }).gives(Suspended, "flux resume helmrelease app").not(retry),
		"would drop data": well.with(func(s *scene) { s.deployed, s.live = claim("", "Bound"), docs(s.live, claim("", "Bound")) }).gives(Passed, "shop/data would be deleted", "helm-remediator check app", "then "+retry),
		"would drop a set": well.with(func(s *scene) {
			const set = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, " +
				"spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, volumeClaimTemplates: [{metadata: {name: data}}]}}"
			s.deployed, s.live = set, docs(s.live, set, strings.Replace(claim("", "Bound"), "name: data", "name: data-db-0", 1))
		}).gives(Passed, "data-db-0", "helm-remediator check app"),
		"has dropped data":  well.with(func(s *scene) { s.deployed = claim("", "Bound") }).gives(Passed).not("deletes"),
		"still retries":     well.with(func(s *scene) { s.conditions = `{type: Released, status: "False", message: ` + timedOut + "}" }).gives(Progressing),
		"may not see":       well.with(func(s *scene) { s.forbidden = []string{"Deployment"} }).gives(Unknown, "Deployment shop/web: this account may not read that"),
		"no storage":        web(plainSpec, noImage).with(func(s *scene) { s.forbidden = []string{"Secret"} }).gives(ImagePull, "Helm's storage: this account"),
		"no pods":           web(plainSpec, noImage).with(func(s *scene) { s.forbidden = []string{"Pod"} }).gives(Unknown, "The pods in namespace shop: this account"),
		"remote":            web(plainSpec, noImage).with(func(s *scene) { s.spec = "kubeConfig: {}" }).gives(ImagePull, "-n shop --kubeconfig=WORKLOAD_KUBECONFIG").not(retry + " --kubeconfig"),
		"missing":           scene{chart: files}.gives(ObjectMissing, "ConfigMap shop/files"),
		"no address":        scene{chart: balancer, live: balancer}.gives(NoAddress, "Service shop/lb"),
		"address not asked": custom(docs(balancer, widget("", ""))).with(func(s *scene) { s.chart = docs(s.chart, balancer) }).gives(Passed),
		"poller":            scene{chart: balancer, live: balancer, spec: "upgrade: {serverSideApply: enabled}"}.gives(Passed),
		"either wait": web(plainSpec, noImage, widget("generation: 2", "observedGeneration: 1")).with(func(s *scene) { s.chart = docs(widget("", ""), s.chart) }).
			gives(ImagePull).gives(ResourceNotReady, "Before version 1.5"),
		"custom":      custom(widget("", `conditions: [{type: Ready, status: "False", reason: NoIssuer, message: no issuer yet}]`)).gives(ResourceNotReady, "NoIssuer", "describe widget.example.com w"),
		"no operator": custom(widget("generation: 2", "observedGeneration: 1")).gives(ResourceNotReady, "controller of this kind runs"),
		"finalizer":   custom(widget(deleted, "")).gives(Terminating, "example.com/hold"),
		"expressions": custom(widget("", "")).with(func(s *scene) { s.spec = "healthCheckExprs: [{apiVersion: example.com/v1, kind: Widget}]" }).gives(Unknown, "healthCheckExprs"),
	})
}

func TestPodsThatAreRefused(t *testing.T) {
	refused := func(why string, others ...string) scene {
		status := fmt.Sprintf(`conditions: [{type: ReplicaFailure, status: "True", message: %q}]`, why)
		return scene{chart: deployment(plainSpec), live: docs(append(others, liveDeployment(status))...)}
	}
	const forbidden = `pods "a" is forbidden: `
	const noAccount = forbidden + `error looking up service account shop/web: serviceaccount "web" not found`
	play(t, map[string]scene{
		"quota":        refused(forbidden+"exceeded quota: q, requested: pods=1, used: pods=1, limited: pods=1", limit("pods: 0")).gives(QuotaExceeded, "limited: pods=1", "describe resourcequota q"),
		"quota raised": refused(forbidden+"exceeded quota: q, requested: cpu=1,memory=50Mi, used: cpu=1,memory=10Mi, limited: cpu=1,memory=30Mi", limit("cpu: 2, memory: 1Gi")).gives(Progressing, "no longer in the way"),
		"no limits":    refused(forbidden+"failed quota: q: must specify limits.cpu for: main", limit("cpu: 1")).gives(QuotaExceeded, "limits.cpu").not("Raise"),
		"limit range":  refused(forbidden+"maximum memory usage per Container is 1Gi, but limit is 2Gi").gives(QuotaExceeded, "LimitRange"),
		"security":     refused(forbidden+`violates PodSecurity "restricted:latest": privileged (container "`+output+`" must not), hostPort (a)`).gives(PodSecurity, "restricted", "privileged, hostPort"),
		"account":      refused(noAccount).gives(MissingReference, "ServiceAccount shop/web does not exist"),
		"account now":  refused(noAccount, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}").gives(Progressing),
		"priority":     refused(forbidden+"no PriorityClass with name high was found").gives(MissingReference, "PriorityClass high"),
		"policy":       refused(`admission webhook "validate.kyverno.svc" denied the request: no latest tag`).gives(Denied, "validate.kyverno.svc", "no latest tag"),
	})
}

func TestRefusals(t *testing.T) {
	const (
		down      = `Internal error occurred: failed calling webhook "check.example.com": failed to call webhook: Post "https://hook.system.svc:443/": no endpoints available`
		policy    = `configmaps "files" is forbidden: ValidatingAdmissionPolicy 'owner' with binding 'owner' denied request: name an owner`
		noRight   = `configmaps "files" is forbidden: User "system:serviceaccount:shop:ci" cannot create resource "configmaps" in API group "" in the namespace "shop"`
		immutable = "ConfigMap \"files\" is invalid: data: Forbidden: field is immutable when `immutable` is set"
		badKey    = `ConfigMap "files" is invalid: data[a b]: Invalid value: "a b": a valid config key must consist of alphanumeric characters`
	)
	refused := func(then, now string) scene {
		s := scene{failure: "failed to create resource: " + then, chart: files}
		if now != "" {
			s.answer = errors.New(now)
		}
		return s
	}
	play(t, map[string]scene{
		"webhook":          refused(down, down).gives(WebhookDown, "Service system/hook of ConfigMap shop/files", "check.example.com", "still refused"),
		"webhook is back":  refused(down, "").gives(Passed, "dry run"),
		"back, and denies": refused(down, policy).gives(Denied, "Policy owner"),
		"may not try":      refused(down, noRight).gives(WebhookDown, "A dry run of ConfigMap shop/files").not("Flux acts as"),
		"quota, rolled back": refused(`configmaps "files" is forbidden: exceeded quota: q, used: configmaps=1`, "").
			with(func(s *scene) { s.chart, s.rolledBack = docs(s.chart, deployment("")), true }).gives(QuotaExceeded, "other new objects are gone"),
		"policy spares us":    refused(policy, "").gives(Denied, "not made with Flux's account"),
		"rights":              refused(noRight, "").gives(Forbidden, "may not create configmaps in namespace shop", "auth can-i"),
		"invalid":             refused(badKey, badKey).gives(Invalid, "Correct the chart"),
		"immutable":           scene{failure: immutable, chart: files, answer: errors.New(immutable)}.gives(Blocker, "helm-remediator plan app -n shop").not(retry),
		"replaced by hand":    scene{failure: immutable, chart: files}.gives(Passed),
		"namespace goes":      scene{failure: `secrets "a" is forbidden: unable to create new content in namespace shop because it is being terminated`}.gives(Terminating, "Namespace shop"),
		"namespace is absent": scene{failure: `create: failed to create: namespaces "other" not found`}.gives(MissingReference, "kubectl create namespace other"),
	})
}

func TestHelmsOwnFailures(t *testing.T) {
	const attempting = `{type: Ready, status: Unknown, reason: Progressing}`
	unserved := func(manifest, kind string) scene {
		return scene{failure: "unable to build kubernetes objects from " + manifest + ` release manifest: no matches for kind "` + kind + `" in version "example.com/v1"`}
	}
	play(t, map[string]scene{
		"too large":        scene{failure: `create: failed to create: Secret "sh.helm.release.v1.app.v2" is invalid: data: Too long`}.gives(RecordTooLarge, "helm-remediator check app"),
		"deployed kind":    unserved("current", "Gadget").gives(KindNotServed, "The deployed revision has Gadget in example.com/v1", "mapkubeapis"),
		"new kind":         unserved("new", "Gadget").gives(KindNotServed, "The chart has Gadget").not("mapkubeapis"),
		"kind is unproved": unserved("new", "Widget").with(func(s *scene) { s.forbidden = []string{"Widget"} }).gives(KindNotServed, unchecked),
		"kind is back, with data": unserved("new", "Widget").with(func(s *scene) { s.deployed, s.live = claim("", "Bound"), claim("", "Bound") }).
			gives(Passed, "cannot be told", "helm-remediator check app"),
		"lookup":            scene{failure: "template: app/a.yaml:1:2: error calling lookup: dial tcp 10.0.0.1:443: i/o timeout"}.gives(ClusterUnreachable).not("Correct"),
		"kind is back":      unserved("new", "Widget").gives(Passed),
		"template":          web(plainSpec, noImage).with(func(s *scene) { s.failure = "execution error at (app/a.yaml:1:2): " + output }).gives(RenderFailed),
		"discovery":         scene{failure: "unable to retrieve the complete list of server APIs: metrics.k8s.io/v1beta1: stale"}.gives(ResourceNotReady, "apiservice v1beta1.metrics.k8s.io"),
		"lock":              scene{failure: "another operation (install/upgrade/rollback) is in progress"}.gives(PendingRelease, retry),
		"under way":         web(plainSpec, noImage).with(func(s *scene) { s.conditions, s.pending, s.spec = attempting, true, "timeout: 1h" }).gives(ImagePull).gives(Progressing).not(retry),
		"nothing known yet": web(plainSpec, creating).with(func(s *scene) { s.conditions, s.pending, s.spec = attempting, true, "timeout: 1h" }).gives(Progressing).gives(Unknown),
		"left pending":      scene{conditions: attempting, pending: true}.gives(PendingRelease, "pending for 10m"),
		"test":              scene{conditions: `{type: TestSuccess, status: "False", message: failed}, ` + notReadyFor("TestFailed", "")}.gives(TestFailed),
	})
}

func TestPrerequisites(t *testing.T) {
	const (
		chart      = "chart: {spec: {chart: app, sourceRef: {kind: HelmRepository, name: charts}}}"
		ready      = `{type: Ready, status: "True"}`
		references = "could not resolve Secret chart values reference 'shop/values' with key 'values.yaml': "
	)
	source := func(kind, name, condition string) string {
		return "{apiVersion: source.toolkit.fluxcd.io/v1, kind: " + kind + ", metadata: {name: " + name + "}, status: {conditions: [" + condition + "]}}"
	}
	noChart := func(repository string) scene {
		return scene{conditions: notReadyFor("SourceNotReady", ""), spec: chart, live: docs(repository, source("HelmChart", "shop-app", notReadyFor("InvalidChartReference", "no version 9")))}
	}
	play(t, map[string]scene{
		"new":           scene{conditions: "{type: Reconciling}"}.gives(NotReconciled),
		"suspended":     scene{conditions: notReadyFor("SourceNotReady", ""), spec: "suspend: true"}.gives(Suspended, "flux resume"),
		"newer spec":    scene{generation: 2}.gives(NotReconciled, "latest spec"),
		"no repository": noChart("").gives(SourceNotReady, "HelmRepository shop/charts, does not exist"),
		"repository":    noChart(source("HelmRepository", "charts", notReadyFor("Failed", "401 Unauthorized"))).gives(SourceNotReady, "HelmRepository shop/charts, is not Ready", "401"),
		"version":       noChart(source("HelmRepository", "charts", ready)).gives(SourceNotReady, "HelmChart shop/shop-app", "no version 9"),
		"no values":     scene{conditions: notReadyFor("ValuesError", references+`secrets "values" not found`)}.gives(ValuesNotReady, "Secret shop/values does not exist"),
		"no key":        scene{conditions: notReadyFor("ValuesError", references+"key not found")}.gives(ValuesNotReady, "has no key values.yaml"),
		"bad values":    scene{conditions: notReadyFor("ValuesError", references+"cannot unmarshal "+output)}.gives(ValuesNotReady, "must hold YAML"),
		"kubeconfig":    scene{conditions: notReadyFor("RESTClientError", ""), spec: "kubeConfig: {secretRef: {name: site}}"}.gives(ClusterUnreachable, "Secret shop/site").not("#"),
		"storage":       scene{conditions: notReadyFor("StateError", `User "a" cannot list resource "secrets" in API group "" in the namespace "shop"`)}.gives(Forbidden, "list secrets"),
	})
}

func TestUnits(t *testing.T) {
	unit := func(kind, name, spec, condition, more string) string {
		version := map[string]string{"HelmRelease": "helm.toolkit.fluxcd.io/v2", "Kustomization": "kustomize.toolkit.fluxcd.io/v1"}[kind]
		return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}, status: {conditions: [%s], %s}}", version, kind, name, spec, condition, more)
	}
	waits, failed, ready := notReadyFor("DependencyNotReady", ""), notReadyFor("UpgradeFailed", output), `{type: Ready, status: "True"}`
	dependent := func(live ...string) scene {
		return scene{conditions: waits, spec: "dependsOn: [{name: a}]", live: docs(live...)}
	}
	children := docs(
		unit("Kustomization", "late", "dependsOn: [{name: db}]", waits, ""),
		unit("Kustomization", "db", "wait: true", notReadyFor("HealthCheckFailed", ""), "inventory: {entries: [{id: shop_db_helm.toolkit.fluxcd.io_HelmRelease}]}"))
	play(t, map[string]scene{
		"chain": dependent(unit("HelmRelease", "a", "dependsOn: [{name: b}]", waits, ""), unit("HelmRelease", "b", "", failed, "")).
			gives(Waiting, "[HelmRelease shop/a]", "helm-remediator status b -n shop"),
		"missing":     dependent().gives(DependencyMissing, "HelmRelease shop/a, which does not exist"),
		"cycle":       dependent(unit("HelmRelease", "a", "dependsOn: [{name: app}]", waits, "")).gives(DependencyCycle),
		"ready":       dependent(unit("HelmRelease", "a", "", ready, "")).gives(Progressing),
		"may not see": dependent().with(func(s *scene) { s.forbidden = []string{"HelmRelease"} }).gives(Waiting, "could not look at"),
		"parent":      scene{chart: children, live: docs(children, unit("HelmRelease", "db", "", failed, ""))}.gives(Waiting, "waits for HelmRelease shop/db", "Kustomization shop/db]"),
		"child is up": scene{chart: children, live: docs(children, unit("HelmRelease", "db", "", ready, ""))}.gives(Waiting, "flux reconcile kustomization db"),
	})
}

func TestHide(t *testing.T) {
	m, text := &mask.Mask{}, "a "+output
	m.Add(output)
	d := &Diagnosis{Causes: []Cause{{Message: text, Evidence: []string{text}, Detail: text, Advice: text}}, Risks: []string{text}, Unseen: []string{text}}
	g, hr := NewWithT(t), &helmv2.HelmRelease{}
	d.Hide(hr, m)
	g.Expect(fmt.Sprint(d)).To(And(ContainSubstring(mask.Hidden), Not(ContainSubstring(output))))

	hr.Spec.ValuesFrom = []helmv2.ValuesReference{{Kind: "Secret"}}
	d = &Diagnosis{Causes: []Cause{{Evidence: []string{text}, Detail: text}}}
	d.Hide(hr, &mask.Mask{Blind: true})
	g.Expect(fmt.Sprint(d)).NotTo(ContainSubstring(output))
}

func TestEveryReasonIsDocumented(t *testing.T) {
	g := NewWithT(t)
	find := func(path, pattern string) (names []string) {
		text, err := os.ReadFile(path)
		g.Expect(err).NotTo(HaveOccurred())
		for _, m := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			names = append(names, string(m[1]))
		}
		return names
	}
	g.Expect(find("../../docs/causes.md", "`([A-Z][A-Za-z]+)`(?:,| \\|)")).To(ConsistOf(find("cause.go", `Reason = "(\w+)"`)))
}
