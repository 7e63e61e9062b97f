//go:build e2e

package storage

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/csi/driver"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestVolumesAreMadeOfSnapshots(t *testing.T) {
	s := inParallel(t)
	const name = "clones.e2e.helm-remediator.dev"
	class := s.NewClass(t, csi.Class{Driver: name, Parameters: driver.Parameters{Thin: true, Unattached: true}})
	s.NewSnapshotClass(t, csi.SnapshotClass{Driver: name, Default: true})
	claims := map[string][]string{"data": nil, "raw": asBlock}
	for claim, edits := range claims {
		s.Apply(charts.Edited(harness.Claim(claim, class, charts.RWO, size), edits...))
	}
	s.pod("origin", s.Node1, []string{"data", "raw"}, asDevice...)
	s.awaitRunning("origin")
	s.shell("origin", "echo file >/data/note; sync /data/note; echo block | dd of=/dev/raw conv=fsync")

	for claim, edits := range claims {
		s.Apply(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: ` + claim + `}, spec: {source: {persistentVolumeClaimName: ` + claim + `}}}`)
		s.Apply(charts.Edited(charts.Edited(harness.Claim(claim+"2", class, charts.RWO, size), edits...),
			"spec:", "spec:\n  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: "+claim+"}"))
		s.volume(claim + "2")
	}
	s.shell("origin", "echo later >/data/note; sync /data/note; echo later | dd of=/dev/raw conv=fsync")
	s.pod("reader", s.Node1, []string{"data2", "raw2"}, ", {name: raw2, mountPath: /raw2}]", "], volumeDevices: [{name: raw2, devicePath: /dev/raw}]")
	s.awaitRunning("reader")
	s.Expect(s.shell("reader", "cat /data2/note; head -c 6 /dev/raw")).To(Equal("file\nblock\n"))

	s.Kubectl("delete", "--wait=false", "pod/reader", "pvc/data2", "pvc/raw2", "volumesnapshot/data", "volumesnapshot/raw")
	s.ExpectNoSnapshots(t, s.Target)
}
