//go:build e2e

package storage

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

// app is a busy writer, "web", on the claim "data".
type app struct {
	site
	web  string
	old  *corev1.PersistentVolume
	load *harness.Load
}

func (s site) run(web string, class csi.Class, edits ...harness.Edit) app {
	s.T.Helper()
	s.Install(harness.Templates(web, harness.Claim("data", s.NewClass(s.T, class), charts.RWO, size)), edits...)
	a := app{s, web, s.volume("data"), harness.Hammer(s.T, s.ServiceAddress("web"))}
	a.load.WaitMore(20)
	return a
}

func (a app) change(class, accessMode, size string) {
	a.T.Helper()
	a.Publish(harness.Templates(a.web, harness.Claim("data", class, accessMode, size)))
}

// expectWhole checks that the writer works, and that its claim has every write.
func (a app) expectWhole() *corev1.PersistentVolume {
	a.T.Helper()
	report, volume := a.load.Stop(), a.volume("data")
	a.T.Logf("%d writes acknowledged, and none for %s", len(report.Acknowledged), report.LongestGap)
	a.Expect(report.Verify(a.Files(a.T, volume.Name))).To(Succeed())
	return volume
}

func (a app) expectMoved(known ...*v1alpha1.Remediation) *v1alpha1.Remediation {
	a.T.Helper()
	rem := a.Repaired(known...)
	a.Expect(a.expectWhole().Name).NotTo(Equal(a.old.Name))
	a.ExpectNoLeftovers()
	return rem
}

var migrates = fixture.Allow("migrate-pvc")

func network(traits netfs.Traits) csi.Class {
	return csi.Class{Parameters: driver.Parameters{Shared: true, Network: &traits}}
}

func TestDiskMigratesToTheNetwork(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node3)), csi.Class{Parameters: driver.Parameters{AttachDelay: time.Second}})
	early := a.load.Report()
	a.change(s.NewClass(t, network(netfs.Traits{Latency: time.Millisecond, NoXattrs: true, CoarseTimes: true})), charts.RWX, size)
	plan := s.Await(v1alpha1.PhaseAwaitingApproval)
	s.Expect(plan.Status.Blockers[0].Impact).To(HavePrefix("Copies up to 64Mi while the application runs"))
	s.Approve(plan)
	a.expectMoved()
	s.Expect(s.Story()).NotTo(ContainElement(ContainSubstring("Compared every file")))
	if s.MoversStandBy() {
		s.Expect(s.Story()).NotTo(ContainElement(ContainSubstring("data-final-")), "no mover starts in the stop")
	}
	s.Expect(early.Verify(s.Files(t, a.old.Name))).To(Succeed(), "the backup")
}

func TestNewDiskIsInTheConsumersZone(t *testing.T) {
	t.Parallel()
	for name, late := range map[string]bool{"late": true, "at once": false} {
		t.Run(name, func(t *testing.T) {
			s := inParallel(t)
			a := s.run(writer(on(s.Node2)), csi.Class{}, migrates)
			a.change(s.NewClass(t, csi.Class{Parameters: driver.Parameters{Zonal: true}, Late: late}), charts.RWO, size)
			a.expectMoved()
			s.Expect(s.zones("data")).To(ConsistOf(csi.ZoneA))
		})
	}
}

// The class cannot expand, and the warm mover's mount would make the writer's read-only.
func TestDelicateDiskGrowsUnharmed(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node2)), csi.Class{Driver: "csi.vsphere.vmware.com", Parameters: driver.Parameters{SecondMount: driver.TurnsReadOnly}}, migrates, s.OwnShard())
	meanwhile := s.ControllerHeldAt("Stop ")
	a.change(a.old.Spec.StorageClassName, charts.RWO, "128Mi")
	meanwhile(func() { a.load.WaitMore(20) })
	s.Expect(a.expectMoved().Status.Blockers[0].Impact).To(ContainSubstring("for the whole copy"))
	s.Expect(s.Claim("data").Status.Capacity.Storage().String()).To(Equal("128Mi"))
}

func TestRefusedSecondMountFallsBack(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node2)), csi.Class{Parameters: driver.Parameters{SecondMount: driver.Refused}}, migrates,
		harness.Annotation(v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback))
	a.change(s.NewClass(t, csi.Class{}), charts.RWO, size)
	a.expectMoved()
	s.AwaitEvent(v1alpha1.ReasonCopyStarted, "refuses a second mount")
}

func TestLossNeedsConsent(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node3)), csi.Class{}, migrates)
	s.pod("shell", s.Node3, []string{"data"})
	s.awaitRunning("shell")
	s.shell("shell", "echo text >/data/one; ln /data/one /data/two")
	s.Kubectl("delete", "pod", "shell")
	pods := s.Pods(nil)

	a.change(s.NewClass(t, network(netfs.Traits{NoLinks: true})), charts.RWX, size)
	failed := s.Await(v1alpha1.PhaseFailed)
	s.Expect(failed.Status.Message).To(fixture.Containing(`cannot keep hard-links ("one", "two")`, v1alpha1.AcceptLossAnnotation))
	s.Expect(s.Pods(nil)).To(ConsistOf(HaveField("UID", pods[0].UID)), "the application is untouched")

	s.Annotate(v1alpha1.AcceptLossAnnotation, "hard-links")
	s.Approve(s.Await(v1alpha1.PhaseAwaitingApproval, failed))
	a.expectMoved(failed)
	s.Expect(os.ReadFile(s.Files(t, s.volume("data").Name) + "/two")).To(BeEquivalentTo("text\n"))
}

func TestDirectoryNamedAfterTheClaimIsNotShared(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node3)), csi.Class{Parameters: driver.Parameters{Shared: true, Directory: "${pvc.namespace}/${pvc.name}"}}, migrates)
	a.change(a.old.Spec.StorageClassName, charts.RWX, size)
	a.expectMoved()
	s.Expect(a.load.Report().Verify(s.Files(t, a.old.Name))).NotTo(Succeed(), "the last writes are only on the new volume")
}

// The reply to every write of a claim or a volume is lost, so each step has to find out what it has done.
func TestSharedVolumeIsBoundAgain(t *testing.T) {
	s := inParallel(t)
	lossy := fixture.InterceptWrites(harness.ControllerConfig(t, v1alpha1.Component), func(_ context.Context, w *fixture.Write, send fixture.SendFunc) (*http.Response, error) {
		response, err := send()
		if err == nil && strings.HasPrefix(w.Target, "persistentvolume") {
			return nil, errors.Join(errors.New("the reply is lost"), response.Body.Close())
		}
		return response, err
	})
	fixture.StartController(t, lossy, s.OwnOptions(func(o *controller.Options) { o.Drivers.Rebind = []string{csi.SharedDriver} }))
	a := s.run(writer(on(s.Node2)), network(netfs.Traits{}), migrates, s.OwnShard())
	a.change(a.old.Spec.StorageClassName, charts.RWX, size)
	s.AwaitEvent(v1alpha1.ReasonPlanWaiting, "does not cover rebind-pvc=data")
	s.Update(fixture.Allow("rebind-pvc"))
	s.Repaired()
	s.Expect(a.expectWhole()).To(And(HaveField("Name", a.old.Name), HaveField("Spec.AccessModes", ConsistOf(corev1.ReadWriteMany))))
	s.ExpectNoLeftovers()
}

// onDevice is the Deployment "db" on the raw block claim "raw".
func (s site) onDevice(class, size string) harness.Chart {
	return harness.Templates(charts.Edited(harness.Claim("raw", class, charts.RWO, size), asBlock...),
		charts.Edited(charts.Workload("Deployment", "db", "raw"), "{restartPolicy:", "{"+on(s.Node3)+", restartPolicy:",
			"volumeMounts: [{name: raw, mountPath: /raw}]", "volumeDevices: [{name: raw, devicePath: /dev/raw}]"))
}

const (
	scribble    = "for at in 0 63; do dd if=/dev/urandom of=/dev/raw bs=1M count=1 seek=$at conv=fsync 2>/dev/null; done; "
	sumOfDevice = "head -c 67108864 /dev/raw | md5sum"
)

func TestRawBlockVolumeMigrates(t *testing.T) {
	s := inParallel(t)
	class := s.NewClass(t, csi.Class{})
	s.Install(s.onDevice(class, size), migrates)
	before := s.shell("deployment/db", scribble+sumOfDevice)
	s.Publish(s.onDevice(class, "128Mi"))
	s.Repaired()
	s.Expect(s.shell("deployment/db", "blockdev --getsize64 /dev/raw; "+sumOfDevice)).To(Equal("134217728\n" + before))
	s.ExpectNoLeftovers()
}

// The way back is from a network source, where every file is compared.
func TestThroughGlusterFSAndBack(t *testing.T) {
	s := inParallel(t)
	a := s.run(writer(on(s.Node2)), csi.Class{}, migrates)
	inShell := func(script string) string {
		s.pod("shell", s.Node2, []string{"data"})
		s.awaitRunning("shell")
		defer s.Kubectl("delete", "pod", "shell")
		return s.shell("shell", "mkdir -p /data/tree; cd /data/tree; "+script)
	}
	const listing = `find . | sort | while read -r p; do stat -c '%N %F %a %u:%g %y' "$p"; done; stat -c %h one; md5sum one sparse dir/*`
	before := inShell(`mkdir -m 1750 dir; for i in $(seq 50); do head -c ${i}000 /dev/urandom >"dir/file $i"; done; echo 1 >one; ln one two; ` +
		`ln -s one link; mkfifo fifo; truncate -s 9M sparse; echo end >>sparse; chown 7:8 sparse; chmod 4711 sparse; ` + listing)

	a.change(s.NewClass(t, csi.Class{Parameters: driver.Parameters{Shared: true, Gluster: true}}), charts.RWX, size)
	first := s.Repaired()
	s.Expect(s.Story()).NotTo(ContainElement(ContainSubstring("Compared every file")))
	s.Expect(inShell("grep -q ' /data fuse.glusterfs ' /proc/mounts; " + listing)).To(Equal(before))

	a.change(a.old.Spec.StorageClassName, charts.RWO, size)
	back := s.Await(v1alpha1.PhaseAwaitingApproval, first)
	s.Expect(back.Status.Blockers[0].Impact).To(ContainSubstring("every file is read in the stop"))
	s.Approve(back)
	a.expectMoved(first)
	s.AwaitEvent(v1alpha1.ReasonCopied, "Compared every file", "the source is on FUSE")
	s.Expect(inShell(listing)).To(Equal(before))
}
