//go:build e2e

package migration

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
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// shortStepLimit is less than a pod may take to start on a busy machine, so a test sets it only once its fault shows.
const shortStepLimit = 6 * time.Second

// controllerWithLimit runs a controller, and returns what restarts it with another step limit and otherwise the defaults.
func controllerWithLimit(f *fixture.Fixture, edit ...func(*controller.Options)) (setLimit func(time.Duration)) {
	f.T.Helper()
	config := harness.ControllerConfig(f.T, v1alpha1.Component)
	stop := fixture.StartController(f.T, config, f.OwnOptions(edit...))
	return func(limit time.Duration) {
		stop()
		stop = fixture.StartController(f.T, config, f.OwnOptions(func(o *controller.Options) { o.Limits.Step = limit }))
	}
}

// expectTimeOut waits until the plan says what it waits for, shortens the limit, and expects the plan to fail over that.
func expectTimeOut(f *fixture.Fixture, before *fixture.Baseline, setLimit func(time.Duration), cause ...string) {
	f.T.Helper()
	f.WaitUntil("the plan to say what it waits for", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Message).To(fixture.Containing(cause...))
	})
	setLimit(shortStepLimit)
	f.ExpectFailedSafely(before, append(cause, "no progress in "+shortStepLimit.String())...)
}

// writeNoise writes a file of the writer's that has no holes, and returns its contents.
func writeNoise(f *fixture.Fixture, path string, mebibytes int) []byte {
	f.T.Helper()
	noise := make([]byte, mebibytes<<20)
	_, err := rand.NewChaCha8([32]byte{}).Read(noise)
	f.Expect(errors.Join(err, os.WriteFile(path, noise, 0o644), os.Chown(path, 10000, 10000))).To(Succeed())
	return noise
}

func stagingClaimDir(f *fixture.Fixture) string {
	f.T.Helper()
	var claims corev1.PersistentVolumeClaimList
	f.List(&claims, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleStaging})
	f.Expect(claims.Items).To(HaveLen(1))
	return f.ClaimDir(claims.Items[0].Name)
}

func runningMoverPod(f *fixture.Fixture) (pod corev1.Pod) {
	f.T.Helper()
	f.WaitUntil("a mover to run", func(g Gomega) {
		pods := f.Pods(map[string]string{v1alpha1.RoleLabel: v1alpha1.RoleMover})
		g.Expect(pods).To(ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
		pod = pods[0]
	})
	return pod
}

func limitClaimsTo(f *fixture.Fixture, count int) {
	f.T.Helper()
	f.Apply(fmt.Sprintf("apiVersion: v1\nkind: ResourceQuota\nmetadata: {name: few}\nspec: {hard: {persistentvolumeclaims: %d}}", count))
	f.WaitUntil("the quota to be counted", func(g Gomega) {
		g.Expect(harness.Object[corev1.ResourceQuota](f.Release, "few").Status.Used).NotTo(BeEmpty())
	})
}

func TestStorageNeverProvisioned(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	setLimit := controllerWithLimit(f)
	before := f.StartOwnMigration(provisioner.Never, "1Gi", nil)
	expectTimeOut(f, before, setLimit, "a volume to be provisioned", "class never")
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageMissingImage(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	registry := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(registry.Close)
	image := registry.Listener.Addr().String() + "/absent:1"
	setLimit := controllerWithLimit(f, func(o *controller.Options) { o.Mover.Image = image })
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	expectTimeOut(f, before, setLimit, "ImagePull", image)
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

// The pod has stopped, but holds the claim for as long as its finalizer holds it.
func TestStoragePodWillNotGo(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	setLimit := controllerWithLimit(f)
	var pod corev1.Pod
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", func(string) {
		pod = f.Pods(map[string]string{"app": "web"})[0]
		f.Kubectl("patch", "pod", pod.Name, "-p", `{"metadata":{"finalizers":["example.com/keep"]}}`)
	})
	defer f.Kubectl("patch", "pod", pod.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	expectTimeOut(f, before, setLimit, "pod "+pod.Name+" to go")
	f.Expect(f.PodUIDs("web")).To(HaveKeyWithValue(pod.Name, pod.UID), "it is not removed by force")
}

func TestStorageTargetTooSmall(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController()
	before := f.StartOwnMigration(provisioner.Limited, "4Mi", func(dir string) { writeNoise(f, filepath.Join(dir, "large"), 8) })
	f.ExpectFailedSafely(before, "full or too small", "has room for 4.0 MiB")
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageTargetFillsUp(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Stop ")
	before := f.StartOwnMigration(provisioner.Limited, "4Mi", nil)
	late := filepath.Join(f.ClaimDir("data"), "late")
	var noise []byte
	meanwhile(func() { noise = writeNoise(f, late, 8) })
	f.ExpectFailedSafely(before, "Copy and verify the changes", "full or too small")
	expectFileHolds(f, late, noise)
}

func expectFileHolds(f *fixture.Fixture, path string, want []byte) {
	f.T.Helper()
	got, err := os.ReadFile(path)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(bytes.Equal(got, want)).To(BeTrue(), "the contents of %s", path)
}

func TestStorageQuotaAtPlanning(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController()
	changes := f.Changes()
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", func(string) { limitClaimsTo(f, 2) })
	f.Await(v1alpha1.PhaseBlocked)
	f.AwaitEvent(v1alpha1.ReasonPlanBlocked, "quota few leaves 1 of persistentvolumeclaims")
	f.ExpectOldVolumes(before)
	before.Intact()
	f.Expect(changes()).To(BeEmpty())
}

func TestStorageQuotaAfterApproval(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Create a staging claim")
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(func() { limitClaimsTo(f, 2) })
	f.ExpectFailedSafely(before, "Create a backup claim", "exceeded quota: few")
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}

func TestStorageMoverKilled(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Start the final copy")
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	meanwhile(func() {
		// The mover hangs on reading this, and so cannot finish before it is killed.
		mark := filepath.Join(stagingClaimDir(f), ".helm-remediator-mover", "id")
		f.Expect(errors.Join(os.Remove(mark), syscall.Mkfifo(mark, 0o600))).To(Succeed())
	})
	f.AwaitStep("Copy and verify the changes")
	container := strings.TrimPrefix(runningMoverPod(f).Status.ContainerStatuses[0].ContainerID, "containerd://")
	f.Expect(f.Claim("data").Status.Phase).To(Equal(corev1.ClaimLost))
	said, err := exec.CommandContext(t.Context(), "ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container).CombinedOutput()
	f.Expect(err).NotTo(HaveOccurred(), "%s", said)
	f.ExpectFailedSafely(before, "the mover was killed", "exit code 137")
}

// The byte is in a file that the warm pass has verified, and whose size and modification time stay as they were.
func TestStorageCorruptedByte(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	meanwhile := f.ControllerHeldAt("Start the final copy")
	var noise []byte
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		noise = writeNoise(f, filepath.Join(dir, "blob"), 2)
		// The final pass compares a file anyway if it had only just been written when the warm pass read it.
		time.Sleep(2 * time.Second)
	})
	meanwhile(func() {
		path := filepath.Join(stagingClaimDir(f), "blob")
		expectFileHolds(f, path, noise)
		info, err := os.Stat(path)
		f.Expect(err).NotTo(HaveOccurred())
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		f.Expect(err).NotTo(HaveOccurred())
		_, err = file.WriteAt([]byte{^noise[1<<20]}, 1<<20)
		f.Expect(errors.Join(err, file.Close(), os.Chtimes(path, time.Time{}, info.ModTime()))).To(Succeed())
	})
	f.Repaired()
	before.Intact()
	f.Expect(f.Claim("data").Spec.VolumeName).NotTo(Equal(before.Volumes["data"].Name))
	expectFileHolds(f, filepath.Join(f.ClaimDir("data"), "blob"), noise)
}

func TestStorageUnreadableFile(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Restricted: true})
	f.OwnController()
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		f.Expect(os.WriteFile(filepath.Join(dir, "only-for-root"), []byte("text"), 0o600)).To(Succeed())
	})
	f.ExpectFailedSafely(before, "the mover failed", "only-for-root")
}

// The volume's policy is Delete, and the provisioner would erase it as soon as the staging claim let go of it.
func TestStorageTargetHoldsData(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController()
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
	before := f.StartOwnMigration(class.Name, "1Gi", func(dir string) {
		theirs = filepath.Join(filepath.Dir(dir), volume.Name)
		f.Expect(os.Mkdir(theirs, 0o755)).To(Succeed())
		noise = writeNoise(f, filepath.Join(theirs, "records.log"), 1)
		volume.Spec = harness.Object[corev1.PersistentVolume](f.Release, f.Claim("data").Spec.VolumeName).Spec
		volume.Spec.Local.Path, volume.Spec.StorageClassName, volume.Spec.ClaimRef = theirs, class.Name, nil
		volume.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{charts.RWX}
		f.Expect(errors.Join(f.Client.Create(t.Context(), class), f.Client.Create(t.Context(), volume))).To(Succeed())
	})

	f.Await(v1alpha1.PhaseFailed)
	f.WaitUntil("their volume to be released and kept", func(g Gomega) {
		g.Expect(harness.Object[corev1.PersistentVolume](f.Release, volume.Name)).To(And(
			HaveField("Status.Phase", corev1.VolumeReleased), HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimRetain)))
	})
	// The shared check would take it for a leftover.
	f.Expect(f.Client.Delete(t.Context(), volume)).To(Succeed())
	f.ExpectFailedSafely(before, "the target is not empty", "records.log")
	f.Expect(f.FilesIn(theirs)).To(ConsistOf("records.log"))
	expectFileHolds(f, filepath.Join(theirs, "records.log"), noise)
}

func TestStorageSlowCopy(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	setLimit := controllerWithLimit(f, func(o *controller.Options) {
		o.Mover.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("30m")}
	})
	const parts = 300
	part := func(dir string, i int) string { return filepath.Join(dir, "bulk", strconv.Itoa(i)) }
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", func(dir string) {
		f.Expect(os.Mkdir(filepath.Join(dir, "bulk"), 0o755)).To(Succeed())
		for i := range parts {
			writeNoise(f, part(dir, i), 1)
		}
	})
	f.WaitUntil("the copy to report progress", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Progress).NotTo(BeNil())
	})
	setLimit(shortStepLimit)
	f.ExpectSteadyBeyond(2*shortStepLimit, "the copy to outlive the limit", func(g Gomega) {
		g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Steps).To(ContainElement(And(
			HaveField("Name", "Copy and verify data"), HaveField("State", v1alpha1.StepRunning))))
	})

	setLimit(harness.Timeout)
	// That spares the test the rest of the wait.
	for i := range parts {
		f.Expect(os.Remove(part(f.ClaimDir("data"), i))).To(Succeed())
	}
	f.Repaired()
	before.Intact()
}

func TestStorageOnTmpfsIsComparedInFull(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController()
	before := f.StartOwnMigration(provisioner.Limited, "16Mi", nil)
	f.Repaired()
	f.AwaitEvent(v1alpha1.ReasonCopied, "Compared every file's contents", "the target is on tmpfs")
	before.Intact()
}
