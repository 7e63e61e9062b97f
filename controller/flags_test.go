package controller

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/standin"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	asTenant  = "--default-service-account=tenant"
	allButOne = "get, list, watch, create, update, patch"
)

// grant gives an account of the namespace these verbs on all that is in it, but for impersonation.
func (r *rig) grant(account, verbs string) {
	name := account + "-" + strings.ReplaceAll(verbs, ", ", "-")
	r.ns.Create(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ` + name + `}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [` + verbs + `]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ` + name + `}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ` + name + `}
subjects: [{kind: ServiceAccount, name: ` + account + `, namespace: ` + r.ns.Name + `}]`)
	r.ns.Eventually("the binding to hold", func(g Gomega) {
		c, err := client.New(r.configOf(account), client.Options{Mapper: r.ns.Client.RESTMapper()})
		g.Expect(err).NotTo(HaveOccurred())
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "absent"}}
		if verbs == "delete" {
			g.Expect(client.IgnoreNotFound(c.Delete(r.t.Context(), probe))).To(Succeed())
		} else {
			g.Expect(c.Create(r.t.Context(), probe, client.DryRunAll)).To(Succeed())
		}
	})
}

func (r *rig) configOf(account string) *rest.Config {
	config := rest.CopyConfig(r.ns.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + r.ns.Name + ":" + account
	return config
}

// tenantsService needs its Service recreated, which the account tenant may not delete.
func tenantsService(t *testing.T, edits ...apitest.Edit) *rig {
	r := failedService(t, append(edits, apitest.OwnFlags)...)
	r.grant("tenant", allButOne)
	return r
}

// deleters returns a function that lists as whom Services have been deleted since. Our own account is "".
func (r *rig) deleters() func() []string {
	var users []string
	r.server.set(on("^DELETE .*/services/", func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
		if !request.URL.Query().Has("dryRun") {
			users = append(users, strings.TrimPrefix(request.Header.Get("Impersonate-User"), "system:serviceaccount:"+r.ns.Name+":"))
		}
		return nil, nil
	}))
	return func() []string { return users }
}

func given(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

// lacksDelete returns a new matcher each time, since a matcher has state and the tests run in parallel.
func lacksDelete() OmegaMatcher {
	return And(inPhase(v1alpha1.PhaseBlocked), saying("delete services"))
}

func TestFlagsDefaultAccountIsFollowed(t *testing.T) {
	r := tenantsService(t, allowAll)
	r.ns.SetFlags(asTenant)
	r.Expect(r.reconcile()).To(And(lacksDelete(), HaveField("Warnings", BeEmpty())))
	r.expectOnlyRecords()

	r.grant("tenant", "delete")
	deleters := r.deleters()
	r.clock.Step(firstRecheck)
	r.start()
	r.succeed()
	r.Expect(deleters()).To(HaveEach("tenant"))
}

func TestFlagsOfOursWinEvenIfEmpty(t *testing.T) {
	r := tenantsService(t, allowAll)
	r.ns.SetFlags(asTenant)
	r.reconciler.Given = given("default-service-account")
	deleters := r.deleters()
	r.start()
	r.succeed()
	r.Expect(deleters()).To(HaveEach(""))
}

func TestFlagsThatChangeRenewAWaitingPlan(t *testing.T) {
	r := tenantsService(t)
	r.ns.SetFlags()
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.ns.SetFlags(asTenant)
	r.clock.Step(time.Second)
	r.Expect(r.reconcile()).To(lacksDelete())
}

func TestFlagsAreReadAgainBeforeTheHold(t *testing.T) {
	r := tenantsService(t)
	r.ns.SetFlags()
	id := r.reconcile().PlanID
	r.ns.SetFlags(asTenant)
	r.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, id))
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.Expect(r.reconcile()).To(lacksDelete())
	r.expectOnlyRecords()
}

func TestFlagsAreReadAgainUnderTheHold(t *testing.T) {
	r := tenantsService(t, allowAll)
	r.ns.SetFlags()
	before := r.service().UID
	r.start()
	r.ns.SetFlags(asTenant)
	r.reconcile()
	r.Expect(r.reasons()).To(ContainElement(v1alpha1.ReasonSuperseded))
	r.until(lacksDelete())
	r.Expect(r.service().UID).To(Equal(before))
	r.Expect(r.release.Get().Spec.Suspend).To(BeFalse())
}

func TestFlagsOfARunningPlanStay(t *testing.T) {
	for name, c := range map[string]struct {
		before  []string
		change  func(r *rig)
		deleter string
	}{
		"set":     {nil, func(r *rig) { r.ns.SetFlags("--default-service-account=nobody") }, ""},
		"removed": {[]string{asTenant}, func(r *rig) { r.ns.RemoveFlags() }, "tenant"},
		"begun by an earlier version": {nil, func(r *rig) {
			r.ns.SetFlags("--default-service-account=nobody")
			rem := r.plan()
			rem.Status.Run.Flags = nil
			r.Expect(r.ns.Client.Status().Update(r.t.Context(), rem)).To(Succeed())
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			endJob := r.ns.Pause(apitest.Exit)
			r = r.fail(withAddress+remedytest.Job(""), headless+remedytest.Job("hostname: other"), allowAll, apitest.OwnFlags)
			r.grant("tenant", allButOne)
			r.grant("tenant", "delete")
			r.ns.SetFlags(c.before...)
			r.start()
			r.runTo("await-job")

			c.change(r)
			r.restart()
			deleters := r.deleters()
			endJob()
			r.succeed()
			r.Expect(deleters()).To(HaveEach(c.deleter))
		})
	}
}

func TestFlagsHoldForAReleaseThatDropsItsAccountInARun(t *testing.T) {
	r := tenantsService(t, allowAll, func(hr *helmv2.HelmRelease) { hr.Spec.ServiceAccountName = "tenant" })
	r.grant("tenant", "delete")
	r.ns.SetFlags(asTenant)
	r.start()
	run := r.until(inStage(v1alpha1.StageVerifying)).Run
	hr := r.release.Get()
	hr.Spec.ServiceAccountName = ""
	r.Expect(r.reconciler.connector.Home.Identify(t.Context(), access.Settings{}, hr, access.FlagSource{Confirmed: run})).To(HaveField("DefaultServiceAccount", "tenant"))
}

func TestFlagsThatFailToBeReadStartNothing(t *testing.T) {
	r := tenantsService(t, allowAll)
	r.ns.SetFlags(asTenant)
	r.server.set(on("^GET .*/deployments$", failing(http.StatusInternalServerError)))
	r.failToReconcile()
	r.Expect(r.server.takeWrites()).To(BeEmpty())
	r.server.set(nil)
	r.Expect(r.reconcile()).To(lacksDelete())
}

func TestFlagsThatCannotBeReadAreSaidInThePlanAndOnceInTheLog(t *testing.T) {
	r := tenantsService(t)
	var logged []string
	ctx := ctrl.LoggerInto(t.Context(), funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{}))
	for range 2 {
		r.Expect(r.reconciler.Reconcile(ctx, reconcile.Request{NamespacedName: r.release.Key})).Error().NotTo(HaveOccurred())
	}
	says := ContainSubstring("helm-controller's flags cannot be read")
	r.Expect(r.plan().Status).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Warnings", ConsistOf(says))))
	var lines []string
	r.Expect(logged).To(ContainElement(says, &lines))
	// The plan's event has the warning too, and events are logged.
	r.Expect(lines).To(ConsistOf(Not(ContainSubstring(`"reason"`)), ContainSubstring(v1alpha1.ReasonPlanReady)))
}

func TestFlagsThatDisagreeBlock(t *testing.T) {
	r := tenantsService(t, allowAll)
	r.ns.SetFlags(asTenant)
	r.Expect(r.ns.Client.Create(t.Context(), standin.Deployment(r.ns.Name, "second", "--watch-label-selector="+standin.FlagsLabel+"="+r.ns.Name))).To(Succeed())
	r.Expect(r.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("disagree on --default-service-account"), saying(r.ns.Name+"/second")))
	r.expectOnlyRecords()

	r.reconciler.DefaultServiceAccount = "tenant"
	r.Expect(r.reconcile()).To(lacksDelete())
}

func TestFlagsCostAHealthyReleaseNoRequest(t *testing.T) {
	r := newRig(t)
	r.release = r.ns.Install(withAddress, allowAll)
	r.server.set(on("/deployments", failing(http.StatusInternalServerError)))
	r.reconcile()
	r.release.FailUpgrade(headless)
	r.failToReconcile()
}

func TestFlagsGateDisarmsTheUninstall(t *testing.T) {
	r := newRig(t).fail(exclusiveClaim, sharedClaim, apitest.OwnFlags, func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}}
	})
	armed := And(inPhase(v1alpha1.PhaseBlocked), saying("uninstall"))
	r.ns.SetFlags()
	r.Expect(r.reconcile()).To(armed)
	r.ns.SetFlags("--feature-gates=DefaultToRetryOnFailure=true")
	r.clock.Step(time.Second)
	r.Expect(r.reconcile()).To(inPhase(v1alpha1.PhaseAwaitingApproval))
	r.reconciler.Given = given("default-to-retry-on-failure")
	r.Expect(r.reconcile()).To(armed)
}

func TestFlagsForOtherClusters(t *testing.T) {
	r := newRig(t)
	r.ns.SetFlags("--insecure-kubeconfig-exec", "--insecure-kubeconfig-tls", "--default-kubeconfig-service-account=deployer")
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "app"}}
	apitest.OwnFlags(hr)
	controller := r.reconciler.connector.Home
	commandLine, err := access.NewCommandLineHome(r.ns.Config)
	r.Expect(err).NotTo(HaveOccurred())
	var settings access.Settings
	follow := func(home *access.Home) *access.Identity {
		id, err := home.Identify(t.Context(), settings, hr, access.FlagSource{})
		r.Expect(err).NotTo(HaveOccurred())
		return id
	}

	hr.Spec.KubeConfig = &meta.KubeConfigReference{ConfigMapRef: &meta.LocalObjectReference{Name: "cluster"}}
	r.Expect(follow(controller).Federation.DefaultServiceAccount).To(Equal("deployer"))
	r.Expect(follow(commandLine).Federation.DefaultServiceAccount).To(Equal("deployer"))

	hr.Spec.KubeConfig = &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: "cluster"}}
	setKubeconfig := func(user string) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "cluster"}, StringData: map[string]string{"value": `
clusters: [{name: c, cluster: {server: "` + r.ns.Config.Host + `", insecure-skip-tls-verify: true}}]
users: [{name: c, user: ` + user + `}]
contexts: [{name: c, context: {cluster: c, user: c}}]
current-context: c`}}
		r.Expect(client.IgnoreNotFound(r.ns.Client.Delete(t.Context(), secret.DeepCopy()))).To(Succeed())
		r.Expect(r.ns.Client.Create(t.Context(), secret)).To(Succeed())
	}
	reach := func(home *access.Home) error {
		id := follow(home)
		to, err := id.Address(t.Context())
		r.Expect(err).NotTo(HaveOccurred())
		c, err := id.Dial(t.Context(), to, nil)
		if err != nil {
			return err
		}
		return c.Ping(t.Context())
	}
	setKubeconfig("{token: " + r.ns.Config.BearerToken + "}")
	r.Expect(reach(controller)).To(Succeed())
	r.Expect(follow(controller).Warnings).To(ConsistOf(ContainSubstring("--insecure-kubeconfig-tls=false")))
	r.Expect(reach(commandLine)).To(MatchError(ContainSubstring("certificate")))
	settings.Given = given("insecure-kubeconfig-tls")
	r.Expect(reach(controller)).To(MatchError(ContainSubstring("certificate")))

	setKubeconfig("{exec: {apiVersion: client.authentication.k8s.io/v1, command: no-such-plugin, interactiveMode: Never}}")
	for _, home := range []*access.Home{controller, commandLine} {
		settings = access.Settings{}
		r.Expect(reach(home)).To(MatchError(ContainSubstring("own --insecure-kubeconfig-exec")))
		settings.KubeConfig.InsecureExecProvider, settings.KubeConfig.InsecureTLS = true, true
		r.Expect(reach(home)).To(MatchError(ContainSubstring("no-such-plugin")))
	}
}

func TestFlagsLeaveAPersonWhoMayNotImpersonateTheirOwnRights(t *testing.T) {
	r := tenantsService(t)
	// Flux is elsewhere, and the account has the one rule of the role helm-remediator-flux-flags.
	elsewhere := standin.Deployment(apitest.New(t).Name, "helm-controller", asTenant, "--watch-label-selector="+standin.FlagsLabel+"="+r.ns.Name)
	r.Expect(r.ns.Client.Create(t.Context(), elsewhere)).To(Succeed())
	name := metav1.ObjectMeta{Name: r.ns.Name}
	r.Expect(r.ns.Client.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"apps"}, Resources: []string{"deployments"}, ResourceNames: []string{"helm-controller"}, Verbs: []string{"get", "list"},
	}}})).To(Succeed())
	r.Expect(r.ns.Client.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: r.ns.Name, Name: "ci"}},
	})).To(Succeed())
	r.grant("ci", allButOne)
	r.grant("ci", "delete")
	inspector, err := inspect.NewInspector(r.configOf("ci"), access.Settings{})
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(inspector.Plan(t.Context(), r.release.Get())).To(HaveField("Summary", And(
		HaveField("Remedies", "recreate-service"), HaveField("Problems", BeEmpty()), HaveField("Warnings", ConsistOf(ContainSubstring("may not impersonate"))))))

	// A controller that repairs never does that.
	home, err := access.NewHome(r.configOf("ci"), nil, r.clock)
	r.Expect(err).NotTo(HaveOccurred())
	id, err := home.Identify(t.Context(), access.Settings{}, r.release.Get(), access.FlagSource{})
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(id.Address(t.Context())).Error().NotTo(HaveOccurred())
	r.Expect(id.DefaultServiceAccount).To(Equal("tenant"))
}

func TestFlagsThatShapeTheNextAttempt(t *testing.T) {
	r := newRig(t)
	hr := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns.Name, Name: "app"}}
	hr.Spec.ChartRef = &helmv2.CrossNamespaceSourceReference{Kind: "OCIRepository", Name: "app"}
	apitest.OwnFlags(hr)
	r.ns.Create(withAddress)
	objects, err := release.Parse(withAddress, r.ns.Name)
	r.Expect(err).NotTo(HaveOccurred())

	// install returns the gates, the plan's warnings, and the types of the patches that it has tried.
	install := func() (gates inspect.Gates, warnings, patches []string) {
		config := rest.CopyConfig(r.ns.Config)
		config.Wrap(r.server.wrap)
		r.server.set(on("^PATCH ", func(request *http.Request, _ http.RoundTripper) (*http.Response, error) {
			patches = append(patches, request.Header.Get("Content-Type"))
			return nil, nil
		}))
		inspector, err := inspect.NewInspector(config, access.Settings{})
		r.Expect(err).NotTo(HaveOccurred())
		site, err := inspector.Site(t.Context(), hr)
		r.Expect(err).NotTo(HaveOccurred())
		gates, err = site.Gates(t.Context())
		r.Expect(err).NotTo(HaveOccurred())
		plan, err := site.Foresee(t.Context(), remediate.Proposal{Objects: objects, InstallsServerSide: new(true)}, "")
		r.Expect(err).NotTo(HaveOccurred())
		return gates, plan.Summary.Warnings, patches
	}
	_, warnings, _ := install()
	r.Expect(warnings).To(ConsistOf(ContainSubstring("cannot be read")))

	r.ns.SetFlags()
	gates, warnings, patches := install()
	r.Expect(gates).To(BeZero())
	r.Expect(warnings).To(BeEmpty())
	r.Expect(patches).To(HaveEach(ContainSubstring("apply-patch")))

	r.ns.SetFlags("--feature-gates=UseHelm3Defaults=true,DisableChartDigestTracking=true,AllowDNSLookups=true")
	gates, warnings, patches = install()
	r.Expect(gates).To(Equal(inspect.Gates{UseHelm3Defaults: true, OmitsDigest: true, Renderer: flags.Renderer{Helm3Defaults: true}}))
	r.Expect(warnings).To(ConsistOf(ContainSubstring("AllowDNSLookups")))
	r.Expect(patches).NotTo(ContainElement(ContainSubstring("apply-patch")))
}
