//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// startOwnMigration installs a writer under load, has prepare put files on its volume, and publishes a chart that
// moves its claim. The test brings the controller.
func (f *fixture) startOwnMigration(class, size string, prepare func(dir string)) *baseline {
	f.t.Helper()
	return f.startOwnMigrationOf(harness.Writer("web", "data"), class, size, prepare)
}

func (f *fixture) startOwnMigrationOf(writer, class, size string, prepare func(dir string)) *baseline {
	f.t.Helper()
	f.Install(harness.Templates(writer, harness.Claim("data", provisioner.Standard, rwo, "1Gi")), f.ownShard(), allow("migrate-pvc"))
	if prepare != nil {
		prepare(f.ClaimDir("data"))
	}
	before := f.baseline().hammer("web", "data")
	f.Publish(harness.Templates(writer, harness.Claim("data", class, rwx, size)))
	return before
}

// expectFailedSafely checks that the plan has failed for a cause that an event names, and has put everything back.
func (f *fixture) expectFailedSafely(before *baseline, cause ...string) {
	f.t.Helper()
	f.await(v1alpha1.PhaseFailed)
	f.Expect(f.story()).To(ContainElement(And(HavePrefix(v1alpha1.ReasonFailed), containing(cause...), containing("Everything was put back"))))
	f.expectOldVolumes(before)
	before.intact()
}

// shortStepLimit is less than a pod may take to start on a busy machine, so a test sets it only once its fault shows.
const shortStepLimit = 6 * time.Second

// controllerWithLimit runs a controller, and returns what restarts it with another step limit and otherwise the defaults.
func (f *fixture) controllerWithLimit(edit ...func(*controller.Options)) (setLimit func(time.Duration)) {
	f.t.Helper()
	config := harness.ControllerConfig(f.t, v1alpha1.Component)
	stop := startController(f.t, config, f.ownOptions(edit...))
	return func(limit time.Duration) {
		stop()
		stop = startController(f.t, config, f.ownOptions(func(o *controller.Options) { o.Limits.Step = limit }))
	}
}

// expectTimeOut waits until the plan says what it waits for, shortens the limit, and expects the plan to fail over that.
func (f *fixture) expectTimeOut(before *baseline, setLimit func(time.Duration), cause ...string) {
	f.t.Helper()
	f.eventually("the plan to say what it waits for", func(g Gomega) {
		g.Expect(f.await(v1alpha1.PhaseRunning).Status.Message).To(containing(cause...))
	})
	setLimit(shortStepLimit)
	f.expectFailedSafely(before, append(cause, "no progress in "+shortStepLimit.String())...)
}

// writeNoise writes a file of the writer's that has no holes, and returns its contents.
func (f *fixture) writeNoise(path string, mebibytes int) []byte {
	f.t.Helper()
	noise := make([]byte, mebibytes<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(noise)
	f.Expect(errors.Join(err, os.WriteFile(path, noise, 0o644), os.Chown(path, 10000, 10000))).To(Succeed())
	return noise
}

func (f *fixture) stagingClaimDir() string {
	f.t.Helper()
	var claims corev1.PersistentVolumeClaimList
	f.list(&claims, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleStaging})
	f.Expect(claims.Items).To(HaveLen(1))
	return f.ClaimDir(claims.Items[0].Name)
}

func (f *fixture) runningMoverPod() (pod corev1.Pod) {
	f.t.Helper()
	f.eventually("a mover to run", func(g Gomega) {
		pods := f.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})
		g.Expect(pods).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
		pod = pods[0]
	})
	return pod
}

func (f *fixture) limitClaimsTo(count int) {
	f.t.Helper()
	f.Apply(fmt.Sprintf("apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: few}\nspec: {hard: {persistentvolumeclaims: %d}}", count))
	f.eventually("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "few").Status.Used).NotTo(BeEmpty())
	})
}

func TestStorageNeverProvisioned(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	setLimit := f.controllerWithLimit()
	before := f.startOwnMigration(provisioner.Never, "1Gi", nil)
	f.expectTimeOut(before, setLimit, "a volume to be provisioned", "class never")
	f.Expect(f.story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageMissingImage(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	registry := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(registry.Close)
	image := registry.Listener.Addr().String() + "/absent:1"
	setLimit := f.controllerWithLimit(func(o *controller.Options) { o.Mover.Image = image })
	before := f.startOwnMigration(provisioner.Shared, "1Gi", nil)
	f.expectTimeOut(before, setLimit, "ImagePull", image)
	f.Expect(f.story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStoragePodWillNotStop(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	setLimit := f.controllerWithLimit()
	stubborn := edited(harness.Writer("web", "data"), "args: [", "args: [-linger=1h, ", "GracePeriodSeconds: 5", "GracePeriodSeconds: 3600")
	before := f.startOwnMigrationOf(stubborn, provisioner.Shared, "1Gi", nil)
	pod := f.Pods(map[string]string{"app": "web"})[0]
	f.expectTimeOut(before, setLimit, "pod "+pod.Name+" to stop")
	f.Expect(f.podUIDs("web")).To(HaveKeyWithValue(pod.Name, pod.UID), "it is not removed by force")
	f.Expect(f.story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonFenced)))
}

func TestStorageTargetTooSmall(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	before := f.startOwnMigration(provisioner.Limited, "4Mi", func(dir string) { f.writeNoise(filepath.Join(dir, "large"), 8) })
	f.expectFailedSafely(before, "full or too small", "has room for 4.0 MiB")
	f.Expect(f.story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageTargetFillsUp(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	meanwhile := f.controllerHeldAt("Stop ")
	before := f.startOwnMigration(provisioner.Limited, "4Mi", nil)
	late := filepath.Join(f.ClaimDir("data"), "late")
	var noise []byte
	meanwhile(func() { noise = f.writeNoise(late, 8) })
	f.expectFailedSafely(before, "Copy and verify the changes", "full or too small")
	f.expectFileHolds(late, noise)
}

func (f *fixture) expectFileHolds(path string, want []byte) {
	f.t.Helper()
	got, err := os.ReadFile(path)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(bytes.Equal(got, want)).To(BeTrue(), "the contents of %s", path)
}

func TestStorageQuotaAtPlanning(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	changes := f.changes()
	before := f.startOwnMigration(provisioner.Shared, "1Gi", func(string) { f.limitClaimsTo(2) })
	f.await(v1alpha1.PhaseBlocked)
	f.awaitEvent(v1alpha1.ReasonPlanBlocked, "quota few leaves 1 of persistentvolumeclaims")
	f.expectOldVolumes(before)
	before.intact()
	f.Expect(changes()).To(BeEmpty())
}

func TestStorageQuotaAfterApproval(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	meanwhile := f.controllerHeldAt("Create a staging claim")
	before := f.startOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(func() { f.limitClaimsTo(2) })
	f.expectFailedSafely(before, "Create a backup claim", "exceeded quota: few")
	f.Expect(f.story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageMoverKilled(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	meanwhile := f.controllerHeldAt("Start the final copy")
	before := f.startOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(func() {
		// The mover hangs on reading this, and so cannot finish before it is killed.
		mark := filepath.Join(f.stagingClaimDir(), ".helm-remediator-mover", "id")
		f.Expect(errors.Join(os.Remove(mark), syscall.Mkfifo(mark, 0o600))).To(Succeed())
	})
	container := strings.TrimPrefix(f.runningMoverPod().Status.ContainerStatuses[0].ContainerID, "containerd://")
	f.Expect(f.claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
	said, err := exec.CommandContext(t.Context(), "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container).CombinedOutput()
	f.Expect(err).NotTo(HaveOccurred(), "%s", said)
	f.expectFailedSafely(before, "the mover was killed", "exit code 137")
}

// The byte is in a file that the warm pass has verified, and whose size and modification time stay as they were.
func TestStorageCorruptedByte(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	meanwhile := f.controllerHeldAt("Start the final copy")
	var noise []byte
	before := f.startOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		noise = f.writeNoise(filepath.Join(dir, "blob"), 2)
		// The final pass compares a file anyway if it had only just been written when the warm pass read it.
		time.Sleep(2 * time.Second)
	})
	meanwhile(func() {
		path := filepath.Join(f.stagingClaimDir(), "blob")
		f.expectFileHolds(path, noise)
		info, err := os.Stat(path)
		f.Expect(err).NotTo(HaveOccurred())
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		f.Expect(err).NotTo(HaveOccurred())
		_, err = file.WriteAt([]byte{^noise[1<<20]}, 1<<20)
		f.Expect(errors.Join(err, file.Close(), os.Chtimes(path, time.Time{}, info.ModTime()))).To(Succeed())
	})
	f.repaired()
	before.intact()
	f.Expect(f.claim("data").Spec.VolumeName).NotTo(Equal(before.volumes["data"].Name))
	f.expectFileHolds(filepath.Join(f.ClaimDir("data"), "blob"), noise)
}

func TestStorageUnreadableFile(t *testing.T) {
	f := underOneHelm(t, harness.Options{Restricted: true})
	f.ownController()
	before := f.startOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		f.Expect(os.WriteFile(filepath.Join(dir, "only-for-root"), []byte("text"), 0o600)).To(Succeed())
	})
	f.expectFailedSafely(before, "the mover failed", "only-for-root")
}

// The volume's policy is Delete, and the provisioner would erase it as soon as the staging claim let go of it.
func TestStorageTargetHoldsData(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Provisioner: provisioner.Name, Parameters: map[string]string{"never": "true"},
	}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{
		Name: f.Namespace, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": provisioner.Name},
	}}
	var theirs string
	var noise []byte
	t.Cleanup(func() {
		ctx := context.Background()
		f.Expect(errors.Join(client.IgnoreNotFound(f.Client.Delete(ctx, volume)), client.IgnoreNotFound(f.Client.Delete(ctx, class)), os.RemoveAll(theirs))).To(Succeed())
	})
	before := f.startOwnMigration(class.Name, "1Gi", func(dir string) {
		theirs = filepath.Join(filepath.Dir(dir), volume.Name)
		f.Expect(os.Mkdir(theirs, 0o755)).To(Succeed())
		noise = f.writeNoise(filepath.Join(theirs, "records.log"), 1)
		volume.Spec = harness.Object[corev1.PersistentVolume](f.Release, f.claim("data").Spec.VolumeName).Spec
		volume.Spec.Local.Path, volume.Spec.StorageClassName, volume.Spec.ClaimRef = theirs, class.Name, nil
		volume.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{rwx}
		f.Expect(errors.Join(f.Client.Create(t.Context(), class), f.Client.Create(t.Context(), volume))).To(Succeed())
	})

	f.await(v1alpha1.PhaseFailed)
	f.eventually("their volume to be released and kept", func(g Gomega) {
		g.Expect(harness.Object[corev1.PersistentVolume](f.Release, volume.Name)).To(And(
			HaveField("Status.Phase", corev1.VolumeReleased), HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimRetain)))
	})
	// The shared check would take it for a leftover.
	f.Expect(f.Client.Delete(t.Context(), volume)).To(Succeed())
	f.expectFailedSafely(before, "the target is not empty", "records.log")
	f.Expect(f.filesIn(theirs)).To(ConsistOf("records.log"))
	f.expectFileHolds(filepath.Join(theirs, "records.log"), noise)
}

func TestStorageSlowCopy(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	setLimit := f.controllerWithLimit(func(o *controller.Options) {
		o.Mover.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("30m")}
	})
	const parts = 300
	part := func(dir string, i int) string { return filepath.Join(dir, "bulk", strconv.Itoa(i)) }
	before := f.startOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		f.Expect(os.Mkdir(filepath.Join(dir, "bulk"), 0o755)).To(Succeed())
		for i := range parts {
			f.writeNoise(part(dir, i), 1)
		}
	})
	f.eventually("the copy to report progress", func(g Gomega) {
		g.Expect(f.await(v1alpha1.PhaseRunning).Status.Progress).NotTo(BeNil())
	})
	setLimit(shortStepLimit)
	harness.Consistently(t, 2*shortStepLimit, "the copy to outlive the limit", func(g Gomega) {
		g.Expect(f.await(v1alpha1.PhaseRunning).Status.Steps).To(ContainElement(And(
			HaveField("Name", "Copy and verify data"), HaveField("State", v1alpha1.StepRunning))))
	})

	setLimit(harness.Timeout)
	// That spares the test the rest of the wait.
	for i := range parts {
		f.Expect(os.Remove(part(f.ClaimDir("data"), i))).To(Succeed())
	}
	f.repaired()
	before.intact()
}

func TestStorageOnTmpfsIsComparedInFull(t *testing.T) {
	f := underOneHelm(t, harness.Options{})
	f.ownController()
	before := f.startOwnMigration(provisioner.Limited, "16Mi", nil)
	f.repaired()
	f.awaitEvent(v1alpha1.ReasonCopied, "Compared every file's contents", "the target is on tmpfs")
	before.intact()
}
