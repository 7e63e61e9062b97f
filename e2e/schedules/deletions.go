package schedules

import (
	"fmt"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func migrates(s *scenario) bool { return s.migrates }

var (
	deleteMover    = deleter("mover", migrates, &batchv1.JobList{}, v1alpha1.RoleMover)
	deleteMoverPod = deleter("mover's pod", migrates, &corev1.PodList{}, v1alpha1.RoleMover)
	deleteStaging  = deleter("staging claim", migrates, &corev1.PersistentVolumeClaimList{}, v1alpha1.RoleStaging)
	deleteBackup   = deleter("backup claim", migrates, &corev1.PersistentVolumeClaimList{}, v1alpha1.RoleBackup)
	deleteLease    = deleter("Lease", func(s *scenario) bool { return s.writers != nil }, &coordinationv1.LeaseList{}, v1alpha1.RoleLock)
)

// deleter deletes one of the objects that have a role.
func deleter(what string, fits func(*scenario) bool, kind client.ObjectList, role string) *actor {
	find := func(p *play) []client.Object {
		return p.standing(kind, client.MatchingLabels{v1alpha1.RoleLabel: role})
	}
	return &actor{
		name: "delete: " + what, fits: fits, early: true, weight: 2, gentle: role == v1alpha1.RoleLock, waits: role != v1alpha1.RoleLock,
		can: func(p *play, _ *view) bool { return len(find(p)) > 0 },
		act: func(p *play, _ *view, choice int) {
			if found := find(p); len(found) > 0 {
				p.delete(found[choice/2%len(found)])
			}
		},
	}
}

// deleteSnapshot takes the frozen plan for a snapshot too. Half of the time it does not let the finalizer stop it.
var deleteSnapshot = &actor{
	name: "delete: snapshot", early: true,
	can: func(p *play, _ *view) bool { return len(p.snapshots()) > 0 },
	act: func(p *play, _ *view, choice int) {
		found := p.snapshots()
		secret := found[choice/4%len(found)]
		p.delete(secret)
		if choice/2%2 == 0 {
			p.patch(secret, `{"metadata":{"finalizers":null}}`)
		}
	},
}

var deleteRemediation = &actor{
	name: "delete: Remediation",
	can:  func(p *play, _ *view) bool { return p.running() != nil },
	act:  func(p *play, _ *view, _ int) { p.delete(p.running()) },
}

// deleteReplacement never meets a claim: its replacement is the application's.
var deleteReplacement = &actor{
	name: "delete: replacement", early: true, waits: true,
	fits: func(s *scenario) bool { return s.recreates },
	can:  func(p *play, v *view) bool { return p.told.plan != "" && p.told.made(v.objects[p.scenario.blocker]) },
	act: func(p *play, v *view, _ int) {
		blocker := p.scenario.blocker
		p.deeds.replaced[blocker], p.deeds.deleted = v.newest().number, blocker
		p.delete(v.objects[blocker])
	},
}

var removeVolumeMark = &actor{
	name: "delete: mark on a volume", early: true, weight: 2, gentle: true, waits: true,
	fits: func(s *scenario) bool { return s.migrates || s.rebinds || s.moves },
	can:  func(_ *play, v *view) bool { return len(markedVolumes(v)) > 0 },
	act: func(p *play, v *view, choice int) {
		marked := markedVolumes(v)
		volume := v.volumes[marked[choice/2%len(marked)]]
		p.log = append(p.log, ">>> unmarked "+volume.Name+" of claim "+volume.Spec.ClaimRef.Name)
		p.patch(volume, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, v1alpha1.MigrationAnnotation))
	},
}

var removeHoldMark = &actor{
	name: "delete: hold annotation", early: true,
	can: func(_ *play, v *view) bool { return v.release.Annotations[v1alpha1.HoldAnnotation] != "" },
	act: func(p *play, _ *view, _ int) { p.Update(harness.Annotation(v1alpha1.HoldAnnotation, "")) },
}

// markedVolumes sorts by claim, since the volumes' names differ from run to run.
func markedVolumes(v *view) []string {
	byClaim := map[string]string{}
	for name, volume := range v.volumes {
		if volume.Annotations[v1alpha1.MigrationAnnotation] != "" {
			byClaim[volume.Spec.ClaimRef.Name] = name
		}
	}
	var names []string
	for _, claim := range slices.Sorted(maps.Keys(byClaim)) {
		names = append(names, byClaim[claim])
	}
	return names
}

func (p *play) snapshots() []client.Object {
	return p.standing(&corev1.SecretList{}, client.MatchingLabels{v1alpha1.ReleaseLabel: p.Name})
}

// standing lists the objects of a kind that are not being deleted.
func (p *play) standing(kind client.ObjectList, labels client.MatchingLabels) (found []client.Object) {
	list := kind.DeepCopyObject().(client.ObjectList)
	p.List(list, labels)
	must(p.T, apimeta.EachListItem(list, func(item runtime.Object) error {
		if o := item.(client.Object); o.GetDeletionTimestamp() == nil {
			found = append(found, o)
		}
		return nil
	}))
	return found
}

// delete does as kubectl does, and does not wait.
func (p *play) delete(o client.Object) {
	p.T.Helper()
	p.deeds.removed = append(p.deeds.removed, o.GetName())
	p.log = append(p.log, ">>> deleted "+o.GetName()+" "+o.GetAnnotations()[holdsAnnotation])
	must(p.T, client.IgnoreNotFound(p.Client.Delete(p.T.Context(), o, client.PropagationPolicy(metav1.DeletePropagationBackground))))
}
