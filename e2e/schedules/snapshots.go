package schedules

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

var snapshotCopy = &scenario{
	name: "snapshot-copy", writes: 160, migrates: true, snapshots: true, viewed: snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"),
	blocker: ref{claimKind, "data"}, field: "spec.accessModes", workload: web, replicas: 1, writers: map[string]string{"web": "data"},
	templates: func(c commit) []string { return c.widenedClaimOf(fixture.ThinClass) },
}

// deleteSnapshotOrClone is one actor, since each that ends a plan costs the sample a long schedule.
var deleteSnapshotOrClone = &actor{
	name: "delete: VolumeSnapshot or clone", early: true, weight: 6, waits: true,
	fits: func(s *scenario) bool { return s.snapshots },
	can:  func(p *play, _ *view) bool { return len(p.snapshotAndClone()) > 0 },
	act: func(p *play, _ *view, choice int) {
		if found := p.snapshotAndClone(); len(found) > 0 {
			p.delete(found[choice/2%len(found)])
		}
	},
}

func (p *play) snapshotAndClone() []client.Object {
	return append(p.standing(&snapshotv1.VolumeSnapshotList{}, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleSnapshot}),
		p.standing(&corev1.PersistentVolumeClaimList{}, client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleClone})...)
}
