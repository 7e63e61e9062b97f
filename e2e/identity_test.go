//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/remediate/release"
)

// accountWith returns the credentials of a new account that has these cluster roles.
func (f *fixture) accountWith(roles ...string) *rest.Config {
	f.t.Helper()
	f.Kubectl("create", "serviceaccount", "remediator")
	for _, role := range roles {
		binding := f.Namespace + "-" + role
		f.Apply(bindingYAML("ClusterRoleBinding", binding, role, f.subject("remediator")))
		f.t.Cleanup(func() { harness.Kubectl(f.t, "delete", "clusterrolebinding", binding) })
	}
	config := rest.AnonymousClientConfig(harness.Config)
	config.BearerToken = strings.TrimSpace(f.Kubectl("create", "token", "remediator"))
	return config
}

// lockedDown runs a controller with only the rights of config/lockdown's account, as it has them under Flux's
// multi-tenancy lockdown, and returns the edit that hands the release to it.
func (f *fixture) lockedDown(defaultAccount string) harness.Edit {
	f.t.Helper()
	startController(f.t, f.accountWith("helm-remediator"), f.ownOptions(func(o *controller.Options) { o.DefaultServiceAccount = defaultAccount }))
	return f.ownShard()
}

// The controller has no right of its own to the release's objects, so all that succeeds is done as the tenant.
func TestTenantUnderLockdown(t *testing.T) {
	f := underOneHelm(t, harness.Options{Restricted: true})
	f.Kubectl("label", "namespace", f.Target, "pod-security.kubernetes.io/enforce=restricted")
	f.actAs("tenant", "view")
	f.Kubectl("create", "role", "limited", "--verb=get,list,watch,create,patch", "--resource=secrets,services,persistentvolumeclaims,pods,jobs")
	f.Kubectl("create", "rolebinding", "limited", "--role=limited", "--serviceaccount="+f.Namespace+":tenant")
	f.Install(midwayChart(false), f.lockedDown("tenant"), allowAll)
	before, ip := f.baseline().hammer("web", "data"), f.service("peers").Spec.ClusterIP

	f.Publish(midwayChart(true))
	f.Expect(f.await(v1alpha1.PhaseBlocked).Status.Problems).To(ConsistOf(
		containing("needs more rights", "delete services in "+f.Target, "delete persistentvolumeclaims", "patch deployments.apps/scale")))
	f.Expect(f.service("peers").Spec.ClusterIP).To(Equal(ip))

	f.Apply(bindingYAML("RoleBinding", "tenant-admin", "admin", f.subject("tenant")))
	f.repaired()
	before.intact()
}

func TestServiceAccountName(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		self := func(role string) string { return bindingYAML("RoleBinding", "self", role, f.subject("tenant")) }
		f.Install(harness.Templates(serviceYAML("peers"), self("view")), f.actAs("tenant", "admin"), allowAll)
		requests := harness.Audit(f.t, f.Namespace)
		f.Publish(harness.Templates(serviceYAML("peers", headless), self("view")))
		done := f.repaired()
		onService := slices.DeleteFunc(requests(), func(r harness.Request) bool { return r.ObjectRef.Resource != "services" })
		f.Expect(onService).To(HaveEach(HaveField("ImpersonatedUser.Username", "system:serviceaccount:"+f.Namespace+":tenant")))

		f.Publish(harness.Templates(serviceYAML("peers", headless), self("edit")))
		f.Expect(f.await(v1alpha1.PhaseBlocked, done).Status.Blockers).To(ConsistOf(advised("self", "which we act as")))
	})
}

// victim is another tenant's release, in another namespace.
type victim struct {
	*fixture
	before  *baseline
	objects func() []any
}

func newVictim(t *testing.T) victim {
	v := victim{fixture: newFixture(t, harness.Helm3, harness.Options{})}
	v.Install(midwayChart(false))
	v.before = v.baseline().hammer("web", "data")
	v.objects = func() []any {
		volume := harness.Object[corev1.PersistentVolume](v.Release, v.claim("data").Spec.VolumeName)
		return []any{v.service("peers").ResourceVersion, v.claim("data").ResourceVersion, v.deployment("web").Generation, volume.ResourceVersion}
	}
	return v
}

func gzipped(content any) []byte {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	if err := errors.Join(json.NewEncoder(writer).Encode(content), writer.Close()); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

// editStored rewrites the gzipped JSON in a Secret.
func (f *fixture) editStored(secret *corev1.Secret, key string, edit func(string) string) {
	f.t.Helper()
	data, err := secret.Data[key], error(nil)
	helms := secret.Labels["owner"] == "helm"
	if helms {
		data, err = base64.StdEncoding.AppendDecode(nil, data)
		f.Expect(err).NotTo(HaveOccurred())
	}
	data, err = release.Gunzip(data)
	f.Expect(err).NotTo(HaveOccurred())
	if data = gzipped(json.RawMessage(edit(string(data)))); helms {
		data = base64.StdEncoding.AppendEncode(nil, data)
	}
	secret.Data[key] = data
	f.Expect(harness.Client.Update(f.t.Context(), secret)).To(Succeed())
}

// Without --default-service-account we act with our own wide rights, and only the labels stand in the way.
func TestForgedStateReachesNoOtherRelease(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	v := newVictim(t)
	untouched := v.objects()

	// Helm's storage is rewritten to say that the failed revision wanted the victim's objects.
	f.Install(harness.Templates(serviceYAML("peers"), sharedClaim("data", rwo)), f.ownShard(), allowAll)
	f.Publish(harness.Templates(serviceYAML("peers", headless), sharedClaim("data", rwx)))
	f.WaitStalled()
	failed := harness.Object[corev1.Secret](f.Release, "sh.helm.release.v1.app.v2")
	var honest string
	f.editStored(failed, "release", func(record string) string {
		honest = record
		return regexp.MustCompile(`\\n( +)name: (peers|data)\\n|\{name: (peers|data)\}`).ReplaceAllStringFunc(record, func(name string) string {
			if strings.HasPrefix(name, "{") {
				return strings.TrimSuffix(name, "}") + ", namespace: " + v.Target + "}"
			}
			return name + `  namespace: ` + v.Target + `\n`
		})
	})
	stop := startController(t, harness.ControllerConfig(t, v1alpha1.Component), f.ownOptions())
	blocked := f.await(v1alpha1.PhaseBlocked)
	f.Expect(blocked.Status.Blockers).To(ConsistOf(advised("peers", "belongs to HelmRelease "+v.Namespace), advised("data", "belongs to HelmRelease "+v.Namespace)))
	stop()
	f.editStored(failed, "release", func(string) string { return honest })

	// An honest plan runs, and its stored form is then used again with the victim's names in it.
	stop = startController(t, harness.ControllerConfig(t, v1alpha1.Component), f.ownOptions())
	ours := []string{string(f.service("peers").UID), string(f.claim("data").UID), f.claim("data").Spec.VolumeName}
	done := f.repaired()
	f.expectNoLeftovers()
	stop()
	forge := strings.NewReplacer(f.Namespace, v.Namespace, ours[0], string(v.service("peers").UID),
		ours[2], v.claim("data").Spec.VolumeName, ours[1], string(v.claim("data").UID),
		`"claims":`, fmt.Sprintf(`"consumers":[{"apiVersion":"apps/v1","kind":"Deployment","namespace":%q,"name":"web"}],"claims":`, v.Target))
	var secrets corev1.SecretList
	f.list(&secrets, client.MatchingLabels{v1alpha1.PlanLabel: done.Status.PlanID})
	for _, secret := range secrets.Items {
		f.editStored(&secret, "content.json.gz", forge.Replace)
	}
	consumer := "Deployment " + v.Target + "/web for data"
	steps := slices.Insert(stepOrder(done, ""), slices.Index(stepOrder(done, ""), "Wait until no pod mounts data"), "Stop "+consumer)

	// The forged status resumes the plan at each of its changes in turn.
	for i, name := range steps {
		if !regexp.MustCompile(`^(Retain the vol|Create|Start the final|Recreate|Stop|Fence|Cut over)`).MatchString(name) {
			continue
		}
		stop()
		rem := f.remediations()[slices.IndexFunc(f.remediations(), func(r *v1alpha1.Remediation) bool { return r.UID == done.UID })]
		rem.Status.Phase, rem.Status.Steps = v1alpha1.PhaseRunning, nil
		for _, earlier := range steps[:i] {
			rem.Status.Steps = append(rem.Status.Steps, v1alpha1.Step{Name: forge.Replace(earlier), State: v1alpha1.StepDone})
		}
		f.Update(harness.Suspend(true), harness.Annotation(v1alpha1.HoldAnnotation, rem.Name))
		rem.Status.Run = &v1alpha1.Run{Stage: v1alpha1.StageRepairing, HoldGeneration: f.Get().Generation, Notes: map[string]string{
			consumer: "5", "volume/PersistentVolumeClaim " + v.Target + "/data": v.claim("data").Spec.VolumeName,
		}}
		f.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
		stop = startController(t, harness.ControllerConfig(t, v1alpha1.Component), f.ownOptions())
		f.eventually("the forged plan to end from "+name, func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(rem), rem)).To(Succeed())
			g.Expect(rem.Status.Phase.Finished() || rem.Status.Run.Stage == v1alpha1.StageVerifying).To(BeTrue(), rem.Status.Message)
		})
		f.Expect(v.objects()).To(Equal(untouched), "resumed at %q", name)
	}
	v.before.intact()
}

// A Remediation grants nothing, whatever its status says.
func TestForgedRemediationGivesNoConsent(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.Install(harness.Templates(serviceYAML("peers")))
	f.Publish(harness.Templates(serviceYAML("peers", headless)))
	f.WaitStalled()
	changes := f.changes()
	rem := f.await(v1alpha1.PhaseAwaitingApproval)
	for _, stage := range []v1alpha1.Stage{v1alpha1.StageHolding, v1alpha1.StageRetrying, v1alpha1.StageRepairing} {
		f.eventually("the forgery to be written", func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(rem), rem)).To(Succeed())
			rem.Status.Phase, rem.Status.Message = v1alpha1.PhaseRunning, "forged"
			rem.Status.Approval = &v1alpha1.Approval{Annotation: v1alpha1.ApproveAnnotation, Value: rem.Status.PlanID, Time: metav1.Now()}
			rem.Status.Run = &v1alpha1.Run{Stage: stage, HoldGeneration: f.Get().Generation + 1}
			g.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
		})
		f.eventually("the controller to see it", func(g Gomega) { g.Expect(f.remediations()[0].Status.Message).NotTo(Equal("forged")) })
	}
	f.Expect(changes()).To(BeEmpty())
}

func TestOtherCluster(t *testing.T) {
	underBothHelms(t, harness.Options{Remote: true, SeparateTarget: true}, func(f *fixture) {
		f.Install(harness.Templates(serviceYAML("peers"), statefulSetYAML("db", 0, smallData)), harness.NoWait, allowAll)
		f.Publish(harness.Templates(serviceYAML("peers", headless), statefulSetYAML("db", 0, largeData)))
		f.Expect(f.repaired().Status.Blockers).To(HaveLen(2))
		f.Expect(f.service("peers").Spec.ClusterIP).To(Equal("None"))
	})
}

// The controller has one worker, which a request to the silent cluster would take for half a minute.
func TestUnreachableClusterDelaysNobody(t *testing.T) {
	f := underOneHelm(t, harness.Options{Remote: true})
	f.Install(harness.Templates(serviceYAML("peers")), f.ownShard(), allowAll)
	f.Publish(harness.Templates(serviceYAML("peers", headless)))
	f.WaitStalled()
	local := newFixture(t, harness.Helm3, harness.Options{Name: "local", Namespace: f.Namespace})
	local.Install(harness.Templates(serviceYAML("peers")), f.ownShard())
	local.Publish(harness.Templates(serviceYAML("peers", headless)))
	local.WaitStalled()

	setKubeconfig := func(kubeconfig []byte) {
		secret := harness.Object[corev1.Secret](local.Release, f.KubeconfigSecret())
		secret.Data["value"] = kubeconfig
		f.Expect(harness.Client.Update(t.Context(), secret)).To(Succeed())
	}
	setKubeconfig(harness.SilentKubeconfig(t))
	f.ownController(func(o *controller.Options) { o.Concurrent = 1 })
	local.await(v1alpha1.PhaseAwaitingApproval)
	local.Update(allowAll)
	local.awaitEvent(v1alpha1.ReasonRetryRequested)
	f.Expect(f.story()).To(BeEmpty(), "the first request to the silent cluster has not even timed out")
	f.awaitEvent(v1alpha1.ReasonClusterUnreachable)

	setKubeconfig(harness.Remote(t).Kubeconfig)
	f.repaired()
}

func TestLongNamesInThreeNamespaces(t *testing.T) {
	f := underOneHelm(t, harness.Options{Name: strings.Repeat("long-", 12) + "one", SeparateTarget: true})
	claim := strings.Repeat("claim-", 15) + "one"
	// Flux then names the release after its target namespace too, and shortens that.
	f.Install(harness.Templates(sharedClaim(claim, rwo)), allowAll, func(hr *helmv2.HelmRelease) {
		hr.Spec.ReleaseName, hr.Spec.StorageNamespace = "", harness.NewNamespace(t)
	})
	f.Publish(harness.Templates(sharedClaim(claim, rwx)))
	f.repaired()
	f.expectNoLeftovers()
}
