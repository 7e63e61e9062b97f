//go:build e2e

package platform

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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// lockedDown runs a controller with only the rights of config/lockdown's account, as it has them under Flux's
// multi-tenancy lockdown, and returns the edit that hands the release to it.
func lockedDown(f *fixture.Fixture, defaultAccount string) harness.Edit {
	f.T.Helper()
	fixture.StartController(f.T, f.AccountWith("helm-remediator"), f.OwnOptions(func(o *controller.Options) { o.DefaultServiceAccount = defaultAccount }))
	return f.OwnShard()
}

// The controller has no right of its own to the release's objects, so all that succeeds is done as the tenant.
func TestTenantUnderLockdown(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Restricted: true})
	f.Kubectl("label", "namespace", f.Target, "pod-security.kubernetes.io/enforce=restricted")
	f.ActAs("tenant", "view")
	f.Kubectl("create", "role", "limited", "--verb=get,list,watch,create,patch", "--resource=secrets,services,persistentvolumeclaims,pods,jobs")
	f.Kubectl("create", "rolebinding", "limited", "--role=limited", "--serviceaccount="+f.Namespace+":tenant")
	f.Install(charts.Midway(false), lockedDown(f, "tenant"), fixture.AllowAll)
	before, ip := f.Baseline().Hammer("web", "data"), f.Service("peers").Spec.ClusterIP

	f.Publish(charts.Midway(true))
	f.Expect(f.Await(v1alpha1.PhaseBlocked).Status.Problems).To(ConsistOf(
		fixture.Containing("needs more rights", "delete services in "+f.Target, "delete persistentvolumeclaims", "patch deployments.apps/scale")))
	f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal(ip))

	f.Apply(charts.Binding("RoleBinding", "tenant-admin", "admin", f.Subject("tenant")))
	f.Repaired()
	before.Intact()
}

// The controller is config/default's, whose own rights would do for the repair.
func TestHelmControllersDefaultAccountIsFollowed(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.ActAs("tenant", "view")
	f.Kubectl("create", "role", "limited", "--verb=get,list,watch,create,patch", "--resource=secrets,services")
	f.Kubectl("create", "rolebinding", "limited", "--role=limited", "--serviceaccount="+f.Namespace+":tenant")
	shard := harness.HelmControllerShard(t, f.Namespace, "--default-service-account", "tenant")
	f.Install(harness.Templates(charts.Service("peers")), shard, fixture.AllowAll)
	before, requests := f.Service("peers").UID, harness.Audit(t, f.Namespace)

	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	f.Expect(f.Await(v1alpha1.PhaseBlocked).Status).To(And(
		HaveField("Problems", ConsistOf(fixture.Containing("needs more rights", "delete services"))), HaveField("Warnings", BeEmpty())))
	f.Expect(f.CLI("", "plan", f.Get().Name).Out).To(ContainSubstring("delete services"))
	f.Expect(f.CLI("", "plan", f.Get().Name, "--default-service-account=")).To(fixture.ExitsWith(0, "recreate-service"))
	f.Expect(f.Service("peers").UID).To(Equal(before))

	f.Apply(charts.Binding("RoleBinding", "tenant-admin", "admin", f.Subject("tenant")))
	f.Repaired()
	deletes := slices.DeleteFunc(requests(), func(r harness.Request) bool { return r.ObjectRef.Resource != "services" || r.Verb != "delete" })
	f.Expect(deletes).To(HaveEach(HaveField("ImpersonatedUser.Username", "system:serviceaccount:"+f.Namespace+":tenant")))
}

func TestServiceAccountName(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		self := func(role string) string { return charts.Binding("RoleBinding", "self", role, f.Subject("tenant")) }
		f.Install(harness.Templates(charts.Service("peers"), self("view")), f.ActAs("tenant", "admin"), fixture.AllowAll)
		requests := harness.Audit(f.T, f.Namespace)
		f.Publish(harness.Templates(charts.Service("peers", charts.Headless), self("view")))
		done := f.Repaired()
		onService := slices.DeleteFunc(requests(), func(r harness.Request) bool { return r.ObjectRef.Resource != "services" })
		f.Expect(onService).To(HaveEach(HaveField("ImpersonatedUser.Username", "system:serviceaccount:"+f.Namespace+":tenant")))

		f.Publish(harness.Templates(charts.Service("peers", charts.Headless), self("edit")))
		f.Expect(f.Await(v1alpha1.PhaseBlocked, done).Status.Blockers).To(ConsistOf(fixture.Advised("self", "which we act as")))
	})
}

// victim is another tenant's release, in another namespace.
type victim struct {
	*fixture.Fixture
	before  *fixture.Baseline
	objects func() []any
}

func newVictim(t *testing.T) victim {
	v := victim{Fixture: fixture.New(t, harness.Helm3, harness.Options{})}
	v.Install(charts.Midway(false))
	v.before = v.Baseline().Hammer("web", "data")
	v.objects = func() []any {
		volume := harness.Object[corev1.PersistentVolume](v.Release, v.Claim("data").Spec.VolumeName)
		return []any{v.Service("peers").ResourceVersion, v.Claim("data").ResourceVersion, v.Deployment("web").Generation, volume.ResourceVersion}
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
func editStored(f *fixture.Fixture, secret *corev1.Secret, key string, edit func(string) string) {
	f.T.Helper()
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
	f.Expect(harness.Client.Update(f.T.Context(), secret)).To(Succeed())
}

// Without --default-service-account we act with our own wide rights, and only the labels stand in the way.
func TestForgedStateReachesNoOtherRelease(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	v := newVictim(t)
	untouched := v.objects()

	// Helm's storage is rewritten to say that the failed revision wanted the victim's objects.
	f.Install(harness.Templates(charts.Service("peers"), charts.SharedClaim("data", charts.RWO)), f.OwnShard(), fixture.AllowAll)
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless), charts.SharedClaim("data", charts.RWX)))
	f.WaitStalled()
	failed := harness.Object[corev1.Secret](f.Release, "sh.helm.release.v1.app.v2")
	var honest string
	editStored(f, failed, "release", func(record string) string {
		honest = record
		return regexp.MustCompile(`\\n( +)name: (peers|data)\\n|\{name: (peers|data)\}`).ReplaceAllStringFunc(record, func(name string) string {
			if strings.HasPrefix(name, "{") {
				return strings.TrimSuffix(name, "}") + ", namespace: " + v.Target + "}"
			}
			return name + `  namespace: ` + v.Target + `\n`
		})
	})
	stop := fixture.StartController(t, harness.ControllerConfig(t, v1alpha1.Component), f.OwnOptions())
	blocked := f.Await(v1alpha1.PhaseBlocked)
	f.Expect(blocked.Status.Blockers).To(ConsistOf(fixture.Advised("peers", "belongs to HelmRelease "+v.Namespace), fixture.Advised("data", "belongs to HelmRelease "+v.Namespace)))
	stop()
	editStored(f, failed, "release", func(string) string { return honest })

	// An honest plan runs, and its stored form is then used again with the victim's names in it.
	stop = fixture.StartController(t, harness.ControllerConfig(t, v1alpha1.Component), f.OwnOptions())
	ours := []string{string(f.Service("peers").UID), string(f.Claim("data").UID), f.Claim("data").Spec.VolumeName}
	done := f.Repaired()
	f.ExpectNoLeftovers()
	stop()
	claimID := "PersistentVolumeClaim/" + v.Target + "/data"
	consumerID := "Deployment.apps/" + v.Target + "/web/" + claimID
	stopping := v1alpha1.Step{ID: "stop/" + consumerID, Name: "Stop the victim"}
	forge := strings.NewReplacer(f.Namespace, v.Namespace,
		`{"id":"await-stopped/`, fmt.Sprintf(`{"id":%q,"name":%q,"state":"Pending"},{"id":"await-stopped/`, stopping.ID, stopping.Name),
		ours[0], string(v.Service("peers").UID),
		ours[2], v.Claim("data").Spec.VolumeName, ours[1], string(v.Claim("data").UID),
		`"claims":`, fmt.Sprintf(`"consumers":[{"apiVersion":"apps/v1","kind":"Deployment","namespace":%q,"name":"web"}],"claims":`, v.Target))
	var secrets corev1.SecretList
	f.List(&secrets, client.MatchingLabels{v1alpha1.PlanLabel: done.Status.PlanID})
	for _, secret := range secrets.Items {
		editStored(f, &secret, "content.json.gz", forge.Replace)
	}
	steps := slices.Insert(slices.Clone(done.Status.Steps), slices.Index(fixture.StepOrder(done, ""), "Wait until no pod mounts data"), stopping)

	// The forged status resumes the plan at each of its changes in turn.
	for i, next := range steps {
		name := next.Name
		if !regexp.MustCompile(`^(Retain the vol|Create|Start the final|Recreate|Stop|Fence|Cut over)`).MatchString(name) {
			continue
		}
		stop()
		rem := f.Remediations()[slices.IndexFunc(f.Remediations(), func(r *v1alpha1.Remediation) bool { return r.UID == done.UID })]
		rem.Status.Phase, rem.Status.Steps = v1alpha1.PhaseRunning, nil
		for _, earlier := range steps[:i] {
			rem.Status.Steps = append(rem.Status.Steps, v1alpha1.Step{ID: forge.Replace(earlier.ID), Name: earlier.Name, State: v1alpha1.StepDone})
		}
		f.Update(harness.Suspend(true), harness.Annotation(v1alpha1.HoldAnnotation, rem.Name))
		rem.Status.Run = &v1alpha1.Run{Stage: v1alpha1.StageRepairing, HoldGeneration: f.Get().Generation, Notes: map[string]string{
			"consumer/" + consumerID: `{"stopped":true,"replicas":5}`,
			"volumes/" + claimID:     fmt.Sprintf(`{"old":%[1]q,"new":%[1]q,"policies":{%[1]q:"Recycle"}}`, v.Claim("data").Spec.VolumeName),
		}}
		f.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
		stop = fixture.StartController(t, harness.ControllerConfig(t, v1alpha1.Component), f.OwnOptions())
		f.WaitUntil("the forged plan to end from "+name, func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(rem), rem)).To(Succeed())
			// Nothing ties the victim's volume to this release, so a plan that cannot go back says that.
			refused := rem.Status.Run.Stuck == v1alpha1.StuckVolumeNotOurs
			g.Expect(rem.Status.Phase.Finished() || rem.Status.Run.Stage == v1alpha1.StageVerifying || refused).To(BeTrue(), rem.Status.Message)
		})
		f.Expect(v.objects()).To(Equal(untouched), "resumed at %q", name)
	}
	v.before.Intact()
}

// A Remediation grants nothing, whatever its status says.
func TestForgedRemediationGivesNoConsent(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.Install(harness.Templates(charts.Service("peers")))
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	f.WaitStalled()
	changes := f.Changes()
	rem := f.Await(v1alpha1.PhaseAwaitingApproval)
	for _, stage := range []v1alpha1.Stage{v1alpha1.StageHolding, v1alpha1.StageRetrying, v1alpha1.StageRepairing} {
		f.WaitUntil("the forgery to be written", func(g Gomega) {
			g.Expect(harness.Client.Get(t.Context(), client.ObjectKeyFromObject(rem), rem)).To(Succeed())
			rem.Status.Phase, rem.Status.Message = v1alpha1.PhaseRunning, "forged"
			rem.Status.Approval = &v1alpha1.Approval{Annotation: v1alpha1.ApproveAnnotation, Value: rem.Status.PlanID, Time: metav1.Now()}
			rem.Status.Run = &v1alpha1.Run{Stage: stage, HoldGeneration: f.Get().Generation + 1}
			g.Expect(harness.Client.Status().Update(t.Context(), rem)).To(Succeed())
		})
		f.WaitUntil("the controller to see it", func(g Gomega) { g.Expect(f.Remediations()[0].Status.Message).NotTo(Equal("forged")) })
	}
	f.Expect(changes()).To(BeEmpty())
}

func TestOtherCluster(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{Remote: true, SeparateTarget: true}, func(f *fixture.Fixture) {
		f.Install(harness.Templates(charts.Service("peers"), charts.StatefulSet("db", 0, charts.SmallData)), harness.NoWait, fixture.AllowAll)
		f.Publish(harness.Templates(charts.Service("peers", charts.Headless), charts.StatefulSet("db", 0, charts.LargeData)))
		f.Expect(f.Repaired().Status.Blockers).To(HaveLen(2))
		f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal("None"))
	})
}

// The controller has one worker, which a request to the silent cluster would take for half a minute.
func TestUnreachableClusterDelaysNobody(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Remote: true})
	f.Install(harness.Templates(charts.Service("peers")), f.OwnShard(), fixture.AllowAll)
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	f.WaitStalled()
	local := fixture.New(t, harness.Helm3, harness.Options{Name: "local", Namespace: f.Namespace})
	local.Install(harness.Templates(charts.Service("peers")), f.OwnShard())
	local.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	local.WaitStalled()

	setKubeconfig := func(kubeconfig []byte) {
		secret := harness.Object[corev1.Secret](local.Release, f.KubeconfigSecret())
		secret.Data["value"] = kubeconfig
		f.Expect(harness.Client.Update(t.Context(), secret)).To(Succeed())
	}
	setKubeconfig(harness.SilentKubeconfig(t))
	f.OwnController(func(o *controller.Options) { o.Concurrent = 1 })
	local.Await(v1alpha1.PhaseAwaitingApproval)
	local.Update(fixture.AllowAll)
	local.AwaitEvent(v1alpha1.ReasonRetryRequested)
	f.Expect(f.Story()).To(BeEmpty(), "the first request to the silent cluster has not even timed out")
	f.AwaitEvent(v1alpha1.ReasonClusterUnreachable)

	setKubeconfig(harness.Remote(t).Kubeconfig)
	f.Repaired()
}

func TestLongNamesInThreeNamespaces(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Name: strings.Repeat("long-", 12) + "one", SeparateTarget: true})
	claim := strings.Repeat("claim-", 15) + "one"
	// Flux then names the release after its target namespace too, and shortens that.
	f.Install(harness.Templates(charts.SharedClaim(claim, charts.RWO)), fixture.AllowAll, func(hr *helmv2.HelmRelease) {
		hr.Spec.ReleaseName, hr.Spec.StorageNamespace = "", harness.NewNamespace(t)
	})
	f.Publish(harness.Templates(charts.SharedClaim(claim, charts.RWX)))
	f.Repaired()
	f.ExpectNoLeftovers()
}
