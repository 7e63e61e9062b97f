//go:build e2e

package actors

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

const holdsAnnotation = "helm-remediator.dev/holds"

// recoveryPage runs the commands of docs/recovery.md as they stand. Its example names give way to the test's.
type recoveryPage struct {
	*fixture.Fixture
	plan string
	// names are further variables.
	names string
}

// run runs commands after the three blocks that the page begins with.
func (p recoveryPage) run(commands string) string {
	p.T.Helper()
	scripts := p.ShellBlocks("recovery.md")
	return p.Shell(p.T.TempDir(), scripts["Set the names"]+p.PageNames()+
		`CLAIM=data NAME=web SIZE=1Gi OBJECT="PersistentVolumeClaim $NS/data" PLAN=`+p.plan+" "+p.names+"\n"+
		scripts["Name the clusters"]+scripts["Look at the plan"]+commands)
}

func (p recoveryPage) follow(headings ...string) string {
	p.T.Helper()
	scripts, commands := p.ShellBlocks("recovery.md"), ""
	for _, heading := range headings {
		p.Expect(scripts).To(HaveKey(heading))
		// sh -e overlooks a failure in the middle of an && list.
		commands += scripts[heading] + fmt.Sprintf("[ $? = 0 ] || { echo %q failed; exit 1; }\n", heading)
	}
	return p.run(commands)
}

// held returns what the plan's Secrets hold.
func (p recoveryPage) held() (keys []string) {
	p.T.Helper()
	var secrets corev1.SecretList
	p.Expect(harness.Client.List(p.T.Context(), &secrets, client.InNamespace(p.Namespace), client.MatchingLabels{v1alpha1.PlanLabel: p.plan})).To(Succeed())
	for _, secret := range secrets.Items {
		if secret.DeletionTimestamp == nil && len(secret.OwnerReferences) == 0 {
			keys = append(keys, secret.Annotations[holdsAnnotation])
		}
	}
	return keys
}

// expectBackOnOldVolume ends a recovery, and checks that the application has every write and that nothing is left.
func (p recoveryPage) expectBackOnOldVolume(before *fixture.Baseline) {
	p.T.Helper()
	unheld := regexp.MustCompile(`No claim holds (\S+)\.`).FindAllStringSubmatch(p.follow("Let go", "Remove what is left"), -1)
	p.Expect(unheld).To(HaveLen(1), "the copy's volume")
	removeRetained(p.Fixture, unheld[0][1])
	p.ExpectOldVolumes(before)
	before.Intact()
	p.Expect(p.held()).To(BeEmpty())
	var leases coordinationv1.LeaseList
	p.List(&leases)
	p.Expect(leases.Items).To(BeEmpty())
}

// removeRetained deletes a volume that the page leaves to its reader.
func removeRetained(f *fixture.Fixture, name string) {
	f.T.Helper()
	volume := harness.Object[corev1.PersistentVolume](f.Release, name)
	f.Expect(volume.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	f.Kubectl("delete", "pv", name)
}

// awaitRunbook waits until the plan is Stuck, and points to a runbook.
func awaitRunbook(f *fixture.Fixture, reason v1alpha1.StuckReason) (rem *v1alpha1.Remediation) {
	f.T.Helper()
	f.WaitUntil("the plan to be Stuck", func(g Gomega) {
		rem = f.Await(v1alpha1.PhaseRunning)
		g.Expect(rem.Status.Message).To(HaveSuffix(reason.Runbook()))
	})
	return rem
}

func TestRecoveryWithoutController(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// The controller ends just before it sends this.
		write    func(*fixture.Write) bool
		sections []string
	}{
		"fenced": {func(w *fixture.Write) bool { return w.Begins("Start the final copy") }, []string{"Settle a claim", "Start a workload"}},
		"claim-missing": {func(w *fixture.Write) bool {
			return w.Method == http.MethodPost && w.Target == "persistentvolumeclaims/data"
		}, []string{"Restore a missing object", "Settle a claim", "Start a workload"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			ctx, reached := context.WithCancel(t.Context())
			defer reached()
			config := fixture.InterceptWrites(harness.ControllerConfig(t, v1alpha1.Component), func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
				if c.write(w) {
					reached()
				}
				if ctx.Err() != nil {
					return nil, ctx.Err()
				}
				return send()
			})
			stop := fixture.StartController(t, config, f.OwnOptions())
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			f.Eventually(ctx.Done(), harness.Timeout).Should(BeClosed())
			stop()

			page := recoveryPage{Fixture: f, plan: f.Remediations()[0].Status.PlanID}
			f.Expect(page.follow(c.sections...)).To(fixture.Containing("Done\tFence data", "Size of Deployment "+f.Target+"/web"))
			page.expectBackOnOldVolume(before)
			f.Expect(f.Remediations()).To(BeEmpty())
		})
	}
}

// A webhook refuses both the new claim and the old one's return, so the application is down and its claim is gone.
func TestRecoveryWithoutRemediation(t *testing.T) {
	t.Parallel()
	for _, cascade := range []string{"background", "foreground"} {
		t.Run(cascade, func(t *testing.T) {
			f := fixture.UnderOneHelm(t, harness.Options{})
			var refusing atomic.Bool
			f.Webhook("persistentvolumeclaims", func(claim string) bool { return refusing.Load() && strings.Contains(claim, `"name":"data"`) })
			meanwhile := f.ControllerHeldAt("Create a staging claim")
			before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
			meanwhile(func() {
				refusing.Store(true)
				leaveEarlierSize(f, f.Remediations()[0].Status.PlanID)
			})
			rem := awaitRunbook(f, v1alpha1.StuckCannotPutBack)

			page := recoveryPage{Fixture: f, plan: rem.Status.PlanID}
			if cascade == "background" {
				page.follow("Give the plan up")
			} else {
				f.Kubectl("delete", "remediation", rem.Name, "--cascade="+cascade)
			}
			f.AwaitEvent(v1alpha1.ReasonStuck, v1alpha1.StuckAbandonedHold.Runbook())
			size := "Size of Deployment " + f.Target + "/web"
			f.Expect(page.held()).To(ConsistOf("plan", "record", size, size, "PersistentVolumeClaim "+f.Target+"/data"))
			f.Expect(f.Remediations()).To(BeEmpty())
			f.Expect(f.Get().Spec.Suspend).To(BeTrue())
			f.Expect(f.Deployment("web").Spec.Replicas).To(HaveValue(BeZero()))

			refusing.Store(false)
			f.Expect(page.run("snapshot record")).To(fixture.Containing("Cut over data", "not today"))
			page.follow("Restore a missing object", "Settle a claim", "Start a workload")
			page.expectBackOnOldVolume(before)
			f.AwaitEvent(v1alpha1.ReasonPlanWaiting, v1alpha1.AbortedAnnotation)
			f.ExpectLetGo()
		})
	}
}

// leaveEarlierSize stands in for an earlier attempt at the plan. Its Secret's name sorts after the controller's.
func leaveEarlierSize(f *fixture.Fixture, plan string) {
	f.T.Helper()
	var content bytes.Buffer
	writer := gzip.NewWriter(&content)
	f.Expect(writer.Write([]byte(`{"items":[{"spec":{"replicas":0}}]}`))).Error().NotTo(HaveOccurred())
	f.Expect(writer.Close()).To(Succeed())
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: f.Namespace, Name: "earlier",
			Labels:      map[string]string{v1alpha1.ReleaseLabel: f.Name, v1alpha1.PlanLabel: plan},
			Annotations: map[string]string{holdsAnnotation: "Size of Deployment " + f.Target + "/web"},
		},
		Data: map[string][]byte{"content.json.gz": content.Bytes()},
	}
	f.Expect(harness.Client.Create(f.T.Context(), secret)).To(Succeed())
	// Creation times are in whole seconds.
	time.Sleep(time.Until(secret.CreationTimestamp.Add(time.Second)))
}

// The management cluster has a namespace of the same name, so a command that strayed there would succeed.
func TestRecoveryOnAnotherCluster(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Remote: true})
	f.Install(harness.Templates(charts.Service("peers")), fixture.AllowAll)
	original := f.Service("peers")
	admit := refuseServices(f)
	f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	page := recoveryPage{f, awaitRunbook(f, v1alpha1.StuckCannotPutBack).Status.PlanID, `OBJECT="Service $NS/peers"`}
	page.follow("Give the plan up")
	admit()
	f.Expect(f.Kubectl("get", "services")).NotTo(ContainSubstring("peers"))

	old, copied := stageFence(f, page.plan)
	page.follow("Restore a missing object", "Settle a claim", "Let go", "Remove what is left")
	f.Expect(f.Service("peers").Spec).To(Equal(original.Spec))
	f.Expect(f.Kubectl("get", "pvc", "-o", "jsonpath={.items[*]['metadata.name', 'spec.volumeName', 'status.phase']}")).To(Equal("data " + old + " Bound"))
	f.Expect(harness.Object[corev1.PersistentVolume](f.Release, old).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimDelete))
	removeRetained(f, copied)
	f.Expect(harness.Kubectl(t, "-n", f.Target, "get", "services,pvc", "-o", "name")).To(BeEmpty(), "on the management cluster")
	f.Expect(page.held()).To(BeEmpty())
	f.ExpectLetGo()
}

// refuseServices refuses the real creates of Services in the release's namespace, until admit is called.
func refuseServices(f *fixture.Fixture) (admit func()) {
	fixture.NeedsPolicies(f.T)
	f.Apply(fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [services]}]
  validations: [{expression: request.dryRun, message: not today}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, f.Target))
	probe := func() error {
		return f.Client.Create(f.T.Context(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.Target, GenerateName: "probe-"}, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		})
	}
	f.WaitUntil("the policy to be in force", func(g Gomega) { g.Expect(probe()).To(MatchError(ContainSubstring("not today"))) })
	return func() {
		f.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", f.Target)
		f.WaitUntil("the policy to be lifted", func(g Gomega) { g.Expect(probe()).To(Succeed()) })
	}
}

// stageFence stands in for a migration that has got as far as the fence, on a cluster where no mover can run.
func stageFence(f *fixture.Fixture, plan string) (old, copied string) {
	old, copied = f.Target+"-old", f.Target+"-new"
	claim := func(name, metadata, volume string) string {
		return fmt.Sprintf(`---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s, %s}
spec: {storageClassName: "", volumeName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`, name, metadata, volume)
	}
	for role, volume := range map[string]string{v1alpha1.RoleBackup: old, v1alpha1.RoleStaging: copied} {
		f.Apply(fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s, annotations: {%[2]s: uid/%[3]s/%[4]s/data, %[5]s: Delete}}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: none.example.com, volumeHandle: %[1]s}}
`, volume, v1alpha1.MigrationAnnotation, plan, f.Target, v1alpha1.ReclaimPolicyAnnotation) + claim("data-"+role,
			fmt.Sprintf("labels: {%s: %s, %s: %s}, annotations: {%s: data}", v1alpha1.PlanLabel, plan, v1alpha1.RoleLabel, role, v1alpha1.ClaimAnnotation), volume))
	}
	f.T.Cleanup(func() {
		f.Expect(f.Client.Delete(context.Background(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: old}})).To(Succeed())
	})
	awaitPhase := func(name string, phase corev1.PersistentVolumeClaimPhase) {
		f.WaitUntil(name+" to be "+string(phase), func(g Gomega) { g.Expect(f.Claim(name).Status.Phase).To(Equal(phase)) })
	}
	awaitPhase("data-"+v1alpha1.RoleBackup, corev1.ClaimBound)
	f.Apply(claim("data", `annotations: {pv.kubernetes.io/bind-completed: "yes"}`, old))
	awaitPhase("data", corev1.ClaimLost)
	return old, copied
}

func TestRunbookClaimMissing(t *testing.T) {
	t.Parallel()
	deleteAt := func(t *testing.T, step string, first func(*fixture.Baseline)) (*fixture.Fixture, *fixture.Baseline) {
		f := fixture.UnderOneHelm(t, harness.Options{})
		meanwhile := f.ControllerHeldAt(step)
		before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
		meanwhile(func() {
			first(before)
			f.Kubectl("delete", "pvc", "data", "--wait=false")
		})
		rem := awaitRunbook(f, v1alpha1.StuckClaimMissing)
		volume := regexp.MustCompile(`Its data is on volume (\S+)\.`).FindStringSubmatch(rem.Status.Message)
		f.Expect(volume).NotTo(BeNil(), rem.Status.Message)
		recoveryPage{f, rem.Status.PlanID, "VOLUME=" + volume[1]}.follow(string(v1alpha1.StuckClaimMissing))
		return f, before
	}
	t.Run("fenced", func(t *testing.T) {
		f, before := deleteAt(t, "Check the way is clear", func(*fixture.Baseline) {})
		f.ExpectFailedSafely(before, "somebody else has deleted")
	})
	// The new volume has writes that the old one lacks, and is back on Delete. Only a pod still holds the claim.
	t.Run("in-use", func(t *testing.T) {
		f, before := deleteAt(t, "Check the result", func(before *fixture.Baseline) {
			for load := range before.Loads {
				load.WaitMore(5)
			}
		})
		f.Repaired()
		before.Intact()
	})
}

// aheadClock lets a time limit pass without waiting for it.
type aheadClock struct{ by atomic.Int64 }

func (c *aheadClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.by.Load())) }
func (c *aheadClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func TestRunbookClaimTaken(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	clock := &aheadClock{}
	intrude := sync.OnceValue(func() error {
		return f.Client.Create(t.Context(), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.Target, Name: "data"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")}},
			},
		})
	})
	config := fixture.InterceptWrites(harness.ControllerConfig(t, v1alpha1.Component), func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
		if w.Method == http.MethodPost && w.Target == "persistentvolumeclaims/data" {
			clock.by.Store(0)
			if err := intrude(); err != nil {
				return nil, err
			}
		}
		return send()
	})
	fixture.StartController(t, config, f.OwnOptions(func(o *controller.Options) { o.Clock = clock }))
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	f.WaitUntil("the other claim to have a volume", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Message).To(ContainSubstring("which somebody else has created"))
		g.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimBound))
	})
	other := f.Claim("data").Spec.VolumeName
	clock.by.Store(int64(2 * f.OwnOptions().Limits.Step))

	recoveryPage{Fixture: f, plan: awaitRunbook(f, v1alpha1.StuckClaimTaken).Status.PlanID}.follow(string(v1alpha1.StuckClaimTaken))
	f.Repaired()
	removeRetained(f, other)
	before.Intact()
}
