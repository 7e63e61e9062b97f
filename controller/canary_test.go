package controller

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// A canary is a Secret's value that is put wherever a chart can put one, and sought in every output.
// The Secret holds the old one for the deployed revision, and the new one for the upgrade.
const (
	oldCanary, newCanary = "zq7old4canary", "zq7new4canary"
	oldNumber, newNumber = "73519284", "73519285"
)

// canaries matches a part of one, and its base64 in each alignment.
var canaries = func() *regexp.Regexp {
	parts := []string{"zq7", "4canary", "7351928", `7\.351928`}
	for _, canary := range []string{oldCanary, newCanary} {
		for skip := range 3 {
			parts = append(parts, regexp.QuoteMeta(base64.StdEncoding.EncodeToString([]byte(canary[skip:skip+6]))))
		}
	}
	return regexp.MustCompile(strings.Join(parts, "|"))
}()

// aviary is a rig that collects all that comes out.
type aviary struct {
	*rig
	kubeconfig string
	// flags are for plan and check, and configure does the same for the controller.
	flags     []string
	configure func(*Options)
	// outputs are by where they have come out.
	outputs map[string]string
}

func newAviary(t *testing.T) *aviary { return withCommandLine(newRig(t)) }

func withCommandLine(r *rig) *aviary {
	a := &aviary{rig: r, kubeconfig: filepath.Join(r.t.TempDir(), "kubeconfig"), outputs: map[string]string{}, configure: func(*Options) {}}
	c := a.ns.Config
	a.Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "c", Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c", Namespace: a.ns.Name}},
		Clusters:  map[string]*clientcmdapi.Cluster{"c": {Server: c.Host, CertificateAuthorityData: c.CAData, CertificateAuthority: c.CAFile, TLSServerName: c.ServerName}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {Token: c.BearerToken, ClientCertificateData: c.CertData, ClientKeyData: c.KeyData}},
	}, a.kubeconfig)).To(Succeed())
	a.ns.Create("{apiVersion: v1, kind: Secret, metadata: {name: values}}")
	a.rotate(oldCanary, oldNumber)
	return a
}

// rotate also puts in words that a plan needs.
func (a *aviary) rotate(text, number string) {
	apitest.Change(a.ns, "values", func(s *corev1.Secret) {
		s.StringData = map[string]string{"password": text, "values.yaml": "{pin: " + number + ", enabled: true, mode: ReadWriteMany, size: 1Gi, name: data}"}
	})
}

func fromSecret(hr *helmv2.HelmRelease) {
	hr.Spec.ValuesFrom = []helmv2.ValuesReference{{Kind: "Secret", Name: "values"}, {Kind: "Secret", Name: "values", ValuesKey: "password", TargetPath: "db.login"}}
}

// fill puts a canary in place of $TEXT and $NUMBER, and into each object's metadata and containers.
func (a *aviary) fill(manifest, text, number string) string {
	manifest = strings.NewReplacer(
		"metadata: {name:", "metadata: {labels: {a: $TEXT}, annotations: {plain: $TEXT, encoded: "+base64.StdEncoding.EncodeToString([]byte("u:"+text))+"}, name:",
		"image: main", "image: main, args: [$TEXT], env: [{name: PASSWORD, value: $TEXT}]",
	).Replace(manifest)
	return strings.NewReplacer("$TEXT", text, "$NUMBER", number, "$NS", a.ns.Name).Replace(manifest)
}

// pass is one reconcile by a controller that has just been started, and so remembers nothing.
func (a *aviary) pass() v1alpha1.RemediationStatus {
	a.restart()
	a.configure(&a.reconciler.Options)
	notifications := make(chan *corev1.Event, 4096)
	a.reconciler.recorder.Notifications = notifications
	log := funcr.New(func(_, line string) { a.outputs["the log"] += line + "\n" }, funcr.Options{})
	a.clock.Step(remedytest.Tick)
	if _, err := a.reconciler.Reconcile(logr.NewContext(a.t.Context(), log), reconcile.Request{NamespacedName: a.release.Key}); err != nil {
		a.outputs["errors"] += err.Error() + "\n"
	}
	for len(notifications) > 0 {
		a.collect("notifications", <-notifications)
	}
	a.collect("the Remediation", a.plan())
	return a.plan().Status
}

func (a *aviary) passUntil(matcher OmegaMatcher) {
	a.t.Helper()
	a.ns.Eventually("the plan", func(g Gomega) {
		status := a.pass()
		matches, _ := matcher.Match(status)
		g.Expect(matches).To(BeTrue(), "the plan is %s: %s", status.Phase, status.Message)
	})
}

func (a *aviary) collect(where string, value any) {
	data, err := json.Marshal(value)
	a.Expect(err).NotTo(HaveOccurred())
	a.outputs[where] += string(data) + "\n"
}

// run returns the output of a command that must not end in an error.
func (a *aviary) run(args ...string) string {
	a.t.Helper()
	var out strings.Builder
	code := RunCLI(append([]string{"helm-remediator"}, append(args, "--kubeconfig", a.kubeconfig)...), strings.NewReader(""), &out, &out)
	a.Expect(code).NotTo(Equal(1), "%s: %s", args, &out)
	a.outputs[strings.Join(args, " ")] += out.String()
	return out.String()
}

func (a *aviary) status() {
	a.run("status")
	a.run("status", "-o=json")
	a.run("status", "app", "--all-steps")
	a.run("status", "app", "-o=yaml")
}

func (a *aviary) check(manifest string) {
	chart := a.t.TempDir()
	a.Expect(os.Mkdir(filepath.Join(chart, "templates"), 0o755)).To(Succeed())
	a.Expect(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: app, version: 2.0.0}"), 0o644)).To(Succeed())
	a.Expect(os.WriteFile(filepath.Join(chart, "templates", "all.yaml"), []byte(manifest), 0o644)).To(Succeed())
	for _, output := range []string{"-o=text", "-o=json", "-o=yaml", "-o=markdown", "--show-render"} {
		a.run(append([]string{"check", "app", "--chart", chart, "--pin", output}, a.flags...)...)
	}
}

func (a *aviary) expectNoCanary() {
	a.t.Helper()
	a.collect("events", a.events())
	for where, output := range a.outputs {
		for line := range strings.Lines(output) {
			if at := canaries.FindStringIndex(line); at != nil {
				a.t.Errorf("a canary is in %s: %s", where, line[max(at[0]-200, 0):min(at[1]+100, len(line))])
				break
			}
		}
	}
}

func (a *aviary) class(name string) {
	standard := &storagev1.StorageClass{}
	a.Expect(a.ns.Client.Get(a.t.Context(), client.ObjectKey{Name: apitest.Standard}, standard)).To(Succeed())
	a.Expect(client.IgnoreAlreadyExists(a.ns.Client.Create(a.t.Context(),
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: standard.Provisioner}))).To(Succeed())
}

func (a *aviary) awaitWidgets(version string) {
	widgets := kube.Ref{APIVersion: a.ns.Name + ".example.com/" + version, Kind: "Widget", Namespace: a.ns.Name}
	a.ns.Eventually("widgets", func(g Gomega) { g.Expect(widgets.List(a.t.Context(), a.ns.Client)).Error().To(Succeed()) })
}

func widgetDefinition(versions ...string) string {
	return "---\n{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example.com}, spec: {group: $NS.example.com, " +
		"scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [" + strings.Join(versions, ", ") + "]}}\n"
}

const (
	storageClass = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.com/$TEXT, " +
		"parameters: {password: $TEXT, pin: '$NUMBER'}}\n"
	zoned = "properties: {zone: {type: string, maxLength: 50, description: $TEXT}}"
)

// canaryCase is a stall. Where to is empty, the canary is all that changes.
type canaryCase struct {
	from, to string
	edit     apitest.Edit
	// after and before list the plan's other remedies, each with its comma.
	after, before string
	// unrotated is for a stall in which the stand-in for Flux takes up no new values.
	unrotated bool
	// prepare runs before the install, and stall in place of the upgrade.
	prepare func(*aviary)
	stall   func(a *aviary, to string)
}

var canaryCases = map[v1alpha1.Remedy]canaryCase{
	v1alpha1.RecreateService:   {from: remedytest.Service("type: LoadBalancer, loadBalancerClass: example.com/$TEXT")},
	v1alpha1.OrphanStatefulSet: {from: remedytest.Workload("StatefulSet", "db", "old", "serviceName: $TEXT")},
	v1alpha1.OrphanWorkload:    {from: remedytest.Workload("Deployment", "web", "$TEXT", "")},
	v1alpha1.RerunJob:          {from: remedytest.Job("hostname: $TEXT")},
	v1alpha1.RecreateStateless: {from: "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $NS}, handler: $TEXT}"},
	v1alpha1.SwitchStrategy: {
		from: remedytest.Web(), to: remedytest.Workload("Deployment", "web", "old", "strategy: {type: Recreate}"), edit: apitest.ServerSide,
	},
	v1alpha1.RecreateObject: {from: storageClass + remedytest.Sealed("ConfigMap", "$TEXT") + remedytest.Sealed("Secret", "$TEXT") +
		"---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: $NUMBER}\n" +
		"---\n{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: $NS}, spec: {controller: example.com/$TEXT}}\n" +
		"---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: $TEXT}}\n"},
	v1alpha1.MigratePVC: {
		from:    remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: $TEXT") + remedytest.Web("data"),
		prepare: func(a *aviary) { a.class(oldCanary); a.class(newCanary) },
	},
	v1alpha1.ExpandPVC: {
		from:  remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, "1Gi", "data")),
		to:    remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, "2Gi", "data")),
		after: "orphan-statefulset,",
	},
	v1alpha1.MoveClaim: {
		from:    remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: $TEXT") + remedytest.Web("data"),
		to:      remedytest.Claim("app", corev1.ReadWriteOnce, "storageClassName: $TEXT") + remedytest.Workload("Deployment", "web", "new", "", "app"),
		edit:    remedytest.Moving("data=app"),
		before:  ",orphan-workload",
		prepare: func(a *aviary) { a.class(oldCanary); a.class(newCanary) },
	},
	v1alpha1.RebindPVC: {
		from: remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: $NS") + remedytest.Web("data"),
		to:   remedytest.Claim("data", corev1.ReadWriteMany, "storageClassName: $NS") + remedytest.Web("data"),
		prepare: func(a *aviary) {
			class := &storagev1.StorageClass{}
			a.Expect(a.ns.Client.Get(a.t.Context(), client.ObjectKey{Name: a.ns.NewClass("example.com", "password", oldCanary)}, class)).To(Succeed())
			class.ObjectMeta = metav1.ObjectMeta{Name: a.ns.Name}
			a.Expect(a.ns.Client.Create(a.t.Context(), class)).To(Succeed())
			a.flags, a.configure = []string{"--rebind-drivers=example.com"}, func(o *Options) { o.Drivers.Rebind = []string{"example.com"} }
		},
	},
	v1alpha1.RerunPod: {
		from: "{apiVersion: v1, kind: Pod, metadata: {name: once}, spec: {restartPolicy: Never, containers: [{name: main, image: main}]}}",
		stall: func(a *aviary, to string) {
			a.ns.Eventually("the pod to end", func(g Gomega) { g.Expect(apitest.Get[corev1.Pod](a.ns, "once")).To(Satisfy(kube.PodEnded)) })
			a.release.FailUpgrade(to)
		},
	},
	v1alpha1.DeleteHook: {from: withAddress, unrotated: true, stall: func(a *aviary, _ string) {
		job := strings.Replace(a.fill(remedytest.Job(""), oldCanary, oldNumber), "annotations: {", "annotations: {helm.sh/hook: pre-upgrade, ", 1)
		a.ns.Create(job)
		a.ns.Eventually("the Job to end", func(g Gomega) { g.Expect(apitest.Get[batchv1.Job](a.ns, "setup").Status.CompletionTime).NotTo(BeNil()) })
		a.release.FailAtHook(`warning: Hook pre-upgrade app/templates/job.yaml failed: jobs.batch "setup" already exists`,
			apitest.Hook{Manifest: job, Policy: "hook-succeeded", FailedAt: time.Now()})
	}},
	v1alpha1.MakeWay: {
		from: remedytest.Service("type: NodePort"),
		stall: func(a *aviary, to string) {
			a.release.FailUpgrade(strings.NewReplacer("peers", "renamed", "port: 80", fmt.Sprint("port: 80, nodePort: ", a.service().Spec.Ports[0].NodePort)).Replace(to))
		},
	},
	v1alpha1.AdoptObject: {from: withAddress, unrotated: true, stall: func(a *aviary, _ string) {
		a.ns.Create(a.fill("{apiVersion: v1, kind: ConfigMap, metadata: {name: found}, data: {a: $TEXT}}", oldCanary, oldNumber))
		a.release.FailUnstored(fmt.Sprintf(`unable to continue with update: ConfigMap "found" in namespace %q exists and cannot be imported into the current release: `+
			`invalid ownership metadata; annotation validation error: key %q must equal "app": current value is %q`, a.ns.Name, release.NameAnnotation, oldCanary))
	}},
	v1alpha1.DropField: {from: remedytest.Web(), stall: func(a *aviary, to string) {
		apitest.Change(a.ns, "web", func(d *appsv1.Deployment) {
			main := &d.Spec.Template.Spec.Containers[0]
			main.Env = append(main.Env, corev1.EnvVar{Name: oldCanary, Value: oldCanary})
		})
		a.release.FailUpgrade(strings.Replace(to, "env: [", "env: [{name: "+oldCanary+", valueFrom: {secretKeyRef: {name: "+newCanary+", key: a}}}, ", 1))
	}},
	v1alpha1.TrimStoredVersions: {
		from: widgetDefinition(remedytest.Version("v1beta1", true, zoned)), to: widgetDefinition(remedytest.Version("v1", true, zoned)),
		stall: func(a *aviary, to string) {
			a.awaitWidgets("v1beta1")
			a.ns.Create(a.fill("{apiVersion: $NS.example.com/v1beta1, kind: Widget, metadata: {name: w}, spec: {zone: $TEXT}}", oldCanary, oldNumber))
			a.release.Upgrade(a.fill(widgetDefinition(remedytest.Version("v1beta1", false, zoned), remedytest.Version("v1", true, zoned)), newCanary, newNumber))
			a.awaitWidgets("v1")
			a.release.FailUpgrade(to)
		},
	},
	v1alpha1.DeleteStuckPod: {from: remedytest.Database("main", ""), unrotated: true, stall: func(a *aviary, to string) {
		a.release.TimeOut(strings.Replace(to, "image: main", "image: "+apitest.AbsentImage, 1))
		a.ns.AwaitStuckPods(1)
		a.release.TimeOut(to)
		a.ns.AwaitStuckPods(1)
	}},
	v1alpha1.RetryRelease: {from: remedytest.Web(), unrotated: true, stall: func(a *aviary, to string) {
		a.release.TimeOut(to)
		// The plan tells of a change by hand.
		apitest.Change(a.ns, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Args = []string{oldCanary, oldCanary} })
		a.ns.Eventually("the old pod to go", func(g Gomega) {
			g.Expect(a.ns.Pods()).To(ConsistOf(HaveField("Spec.Containers", ConsistOf(HaveField("Args", HaveLen(2))))))
		})
		a.ns.Settle()
	}},
	v1alpha1.RecreateCustom: {
		from: "{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {name: w}, spec: {zone: $TEXT}}",
		prepare: func(a *aviary) {
			a.ns.Create(a.fill(widgetDefinition(remedytest.Version("v1", true, zoned+
				`, x-kubernetes-validations: [{rule: self.zone == oldSelf.zone, messageExpression: "'zone is immutable: ' + oldSelf.zone"}]`)), "a", "1"))
			a.awaitWidgets("v1")
			kind := schema.GroupKind{Group: a.ns.Name + ".example.com", Kind: "Widget"}
			a.flags, a.configure = []string{"--recreate-kinds=" + kind.String()}, func(o *Options) { o.RecreateKinds = []schema.GroupKind{kind} }
		},
	},
}

func (a *aviary) stall(c canaryCase) {
	edits := []apitest.Edit{fromSecret}
	if c.edit != nil {
		edits = append(edits, c.edit)
	}
	if c.prepare != nil {
		c.prepare(a)
	}
	a.release = a.ns.Install(a.fill(c.from, oldCanary, oldNumber), edits...)
	a.ns.Settle()
	text, number := newCanary, newNumber
	if c.unrotated {
		text, number = oldCanary, oldNumber
	}
	a.rotate(text, number)
	to := a.fill(cmp.Or(c.to, c.from), text, number)
	if c.stall != nil {
		c.stall(a, to)
	} else {
		a.release.FailUpgrade(to)
	}
	a.check(to)
}

func TestNoCanaryGetsOut(t *testing.T) {
	t.Parallel()
	for _, cure := range remediate.Names() {
		t.Run(string(cure), func(t *testing.T) {
			a := newAviary(t)
			a.Expect(canaryCases).To(HaveKey(cure))
			a.stall(canaryCases[cure])
			a.status()
			a.passUntil(inPhase(v1alpha1.PhaseAwaitingApproval))
			plan := a.plan().Status
			a.Expect(plan.Remedies).To(Equal(canaryCases[cure].after + string(cure) + canaryCases[cure].before))
			for _, format := range []string{"text", "json", "yaml"} {
				a.Expect(a.run(append([]string{"plan", "app", "--pin", "--all-steps", "-o", format}, a.flags...)...)).To(ContainSubstring(plan.PlanID))
			}
			a.status()
			a.run("approve", "app", "--yes")
			a.passUntil(inStage(v1alpha1.StageHolding))
			a.release.ObserveSuspension()
			a.passUntil(inStage(v1alpha1.StageVerifying))
			a.status()
			a.expectNoCanary()
			a.Expect(a.outputs).To(And(HaveKeyWithValue("the log", ContainSubstring(plan.PlanID)), HaveKeyWithValue("notifications", ContainSubstring(plan.PlanID))))
		})
	}
}

func TestMaskedPlanKeepsItsIDAndItsMeaning(t *testing.T) {
	a := newAviary(t)
	a.stall(canaryCase{from: storageClass + exclusiveClaim, to: storageClass + sharedClaim})
	status := a.pass()
	a.Expect(status.Blockers).To(ConsistOf(
		And(HaveField("Name", "data"), HaveField("Changes", ConsistOf(v1alpha1.Change{Field: "spec.accessModes", Old: "ReadWriteOnce", New: "ReadWriteMany"}))),
		HaveField("Changes", ContainElement(HaveField("Old", `{"password":"(hidden)","pin":"(hidden)"}`)))))
	a.Expect(a.run("plan", "app", "--pin")).To(And(
		ContainSubstring("StorageClass "+a.ns.Name+" has no patch. A patch would put a value into Git"), ContainSubstring("path: /spec/accessModes")))

	request := a.reconciler.Request(a.release.Get(), kube.Cluster{Client: a.ns.Client, Own: a.ns.Client})
	bare, err := remediate.Upgrade{Failure: flux.Failure(a.release.Get())}.Plan(t.Context(), request)
	a.Expect(err).NotTo(HaveOccurred())
	a.Expect(fmt.Sprintf("%#v", bare.Summary.Blockers)).To(MatchRegexp(canaries.String()))
	a.Expect(bare.Summary.PlanID).To(Equal(status.PlanID))
}

// quoting is a server whose errors repeat the canaries, as a webhook's may.
func quoting(code int) fault {
	return answering(code, fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":"%s is not %s"}`, code, oldCanary, newCanary))
}

func TestNoCanaryGetsOutInAnError(t *testing.T) {
	a := newAviary(t)
	a.stall(canaryCase{from: storageClass})
	a.pass()
	a.run("approve", "app", "--yes")
	a.server.set(on("^(PATCH .*/helmreleases/|POST .*/events)", quoting(http.StatusInternalServerError)))
	a.pass()
	a.server.set(on("^POST .*/events", quoting(http.StatusInternalServerError)))
	a.passUntil(inStage(v1alpha1.StageHolding))
	a.release.ObserveSuspension()
	a.server.set(on("^DELETE .*/storageclasses/", quoting(http.StatusUnprocessableEntity)))
	a.passUntil(inPhase(v1alpha1.PhaseFailed))
	a.status()
	a.expectNoCanary()
	for _, where := range []string{"errors", "the log", "the Remediation", "events", "notifications"} {
		a.Expect(a.outputs[where]).To(ContainSubstring("(hidden) is not (hidden)"), where)
	}
}

func TestNoCanaryGetsOutOnceItsSecretIsGone(t *testing.T) {
	a := newAviary(t)
	a.stall(canaryCase{from: storageClass})
	a.Expect(a.ns.Client.Delete(t.Context(), apitest.Get[corev1.Secret](a.ns, "values"))).To(Succeed())
	a.Expect(a.pass().Blockers).To(HaveLen(1))
	a.run("plan", "app", "--pin")
	a.status()
	a.expectNoCanary()
}

func TestStatusOfWhoMayReadNoSecret(t *testing.T) {
	a := newAviary(t)
	a.stall(canaryCase{from: storageClass + remedytest.Workload("Deployment", "web", "$TEXT", "")})
	a.ns.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [{apiGroups: [helm.toolkit.fluxcd.io, helm-remediator.dev], resources: ["*"], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}, subjects: [{kind: User, name: on-call}]}`)
	a.ns.Eventually("the role to hold", func(g Gomega) {
		g.Expect(RunCLI([]string{"helm-remediator", "status", "--as=on-call", "--kubeconfig", a.kubeconfig}, nil, &strings.Builder{}, &strings.Builder{})).To(BeZero())
	})
	a.Expect(a.run("status", "app")).To(ContainSubstring("Helm upgrade failed"))
	a.Expect(a.run("status", "app", "--as=on-call")).To(ContainSubstring("it may quote a Secret"))
	a.pass()
	a.Expect(a.run("status", "app", "--as=on-call", "-o=yaml")).To(ContainSubstring(`{"password":"(hidden)"`))
	a.expectNoCanary()
}

// storeChart puts templates and dependencies into Helm's records, where the stand-in has none.
func (a *aviary) storeChart(template string, dependencies any) {
	var records corev1.SecretList
	a.list(&records, client.MatchingLabels{"owner": "helm"})
	for _, secret := range records.Items {
		data, _ := base64.StdEncoding.AppendDecode(nil, secret.Data["release"])
		data, err := release.Gunzip(data)
		var record map[string]any
		a.Expect(err).NotTo(HaveOccurred())
		a.Expect(json.Unmarshal(data, &record)).To(Succeed())
		chart := record["chart"].(map[string]any)
		chart["templates"], chart["metadata"].(map[string]any)["dependencies"] = []map[string][]byte{{"data": []byte(template)}}, dependencies
		data, _ = json.Marshal(record)
		secret.Data["release"] = base64.StdEncoding.AppendEncode(nil, data)
		a.Expect(a.ns.Client.Update(a.t.Context(), &secret)).To(Succeed())
	}
}

func TestNoCanaryGetsOutThatWasLookedUp(t *testing.T) {
	const class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: example.com/disks, parameters: {password: %s, tier: fast}}"
	const looksUp = `{{ (lookup "v1" "Secret" .Release.Namespace "values").data.password | b64dec }}`
	for name, c := range map[string]struct {
		stored       string
		dependencies any
		deleted      bool
	}{
		"by the chart": {stored: fmt.Sprintf(class, "a", looksUp)}, "and is gone": {stored: fmt.Sprintf(class, "a", looksUp), deleted: true},
		"by a subchart": {dependencies: []string{"common"}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAviary(t)
			a.release = a.ns.Install(fmt.Sprintf(class, a.ns.Name, oldCanary))
			a.rotate(newCanary, newNumber)
			a.release.FailUpgrade(fmt.Sprintf(class, a.ns.Name, newCanary))
			a.storeChart(c.stored, c.dependencies)
			if c.deleted {
				a.Expect(a.ns.Client.Delete(t.Context(), apitest.Get[corev1.Secret](a.ns, "values"))).To(Succeed())
			} else {
				a.check(fmt.Sprintf(class, a.ns.Name, " "+looksUp+" "))
			}
			a.status()
			a.Expect(a.pass().Blockers).To(ConsistOf(HaveField("Changes", ConsistOf(HaveField("New", `{"password":"`+mask.Hidden+`","tier":"fast"}`)))))
			a.run("plan", "app", "--pin")
			a.expectNoCanary()
		})
	}
}

func TestSecretsAreReadOnlyForANewDiagnosis(t *testing.T) {
	a, reads := newAviary(t), 0
	a.release = a.ns.Install(withAddress, fromSecret, apitest.Annotation(v1alpha1.AllowAnnotation, "rerun-job"))
	a.server.set(on("^GET .*/secrets/values", func(*http.Request, http.RoundTripper) (*http.Response, error) { reads++; return nil, nil }))
	a.reconcile()
	a.Expect(reads).To(BeZero(), "the release is healthy")
	a.release.FailUpgrade(headless)
	a.reconcile()
	diagnosed := reads
	a.Expect(a.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	a.Expect(reads).To(And(Equal(diagnosed), BeNumerically(">", 0)))
}
