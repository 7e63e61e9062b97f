package schedules

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

const holdsAnnotation = "helm-remediator.dev/holds"

// repairByHand gives the blocker what the failed revision wants. For a claim that would mean to delete it.
var repairByHand = &actor{
	name: "by hand: repair", weight: 2, early: true,
	fits: func(s *scenario) bool { return s.blocker.kind != claimKind && !s.unstored },
	can: func(p *play, v *view) bool {
		return !v.newest().deployed && p.commit.blocked && p.fluxIsIdle(&v.release)
	},
	act: func(p *play, v *view, _ int) {
		blocker := p.scenario.blocker
		p.deeds.replaced[blocker] = v.newest().number
		if p.scenario.repair != nil {
			p.scenario.repair(p.Fixture)
			return
		}
		if p.scenario.field == "spec.strategy" {
			p.Kubectl("patch", blocker.String(), "--type=merge", "--patch", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)
			return
		}
		p.Kubectl("delete", blocker.String(), "--ignore-not-found", "--cascade="+map[bool]string{true: "orphan", false: "background"}[blocker == db])
		wanted := v.newest().objects[blocker].DeepCopy()
		if wanted == nil {
			// It is a hook, or has an heir.
			return
		}
		wanted.SetNamespace(p.Target)
		wanted.SetLabels(labels.Merge(wanted.GetLabels(), labels.Set{"app.kubernetes.io/managed-by": "Helm"}))
		wanted.SetAnnotations(labels.Merge(wanted.GetAnnotations(), labels.Set{"meta.helm.sh/release-name": p.Name, "meta.helm.sh/release-namespace": p.Target}))
		p.create(wanted)
	},
}

// putBackByHand follows the manual's recovery, although the controller is not gone for good: it restores what is
// missing, settles each claim and, half of the time, lets go.
var putBackByHand = &actor{
	name: "by hand: put back", weight: 2, early: true,
	can: func(p *play, v *view) bool {
		missing := p.missing(v)
		restorable := !slices.ContainsFunc(missing, func(r ref) bool { return p.snapshotOf(r) == nil })
		return restorable && (p.reserved(v) || len(missing) > 0 || len(p.helpers(v)) > 0 || v.release.Spec.Suspend && p.told.changes != nil)
	},
	act: func(p *play, v *view, choice int) {
		missing, helpers := p.missing(v), p.helpers(v)
		for _, r := range missing {
			p.deeds.replaced[r] = v.newest().number
			p.Kubectl("wait", "--for=delete", r.String(), "--timeout="+harness.Timeout.String())
			for _, o := range p.snapshotOf(r) {
				p.create(&o)
			}
		}
		if len(helpers) > 0 || p.reserved(v) {
			p.settle(helpers)
		}
		if choice/2%2 == 0 || len(missing)+len(helpers) == 0 {
			p.letGo()
		}
	},
}

func (p *play) create(o *object) {
	p.T.Helper()
	o.SetResourceVersion("")
	must(p.T, client.IgnoreAlreadyExists(p.Client.Create(p.T.Context(), o, client.FieldOwner("kubectl-create"))))
}

// missing returns what the plan has deleted and not yet created. What runs once is left to Helm.
func (p *play) missing(v *view) (missing []ref) {
	wanted := []ref{p.scenario.blocker}
	for _, claim := range slices.Sorted(maps.Values(p.scenario.writers)) {
		wanted = append(wanted, ref{claimKind, claim})
	}
	for _, r := range slices.Backward(slices.Compact(wanted)) {
		if v.objects[r] == nil && r.kind != "Job" && r.kind != "Pod" && v.objects[p.scenario.heir] == nil && !p.scenario.unstored {
			missing = append(missing, r)
		}
	}
	return missing
}

// snapshotOf returns the object's latest snapshot, or nil.
func (p *play) snapshotOf(r ref) []object {
	var latest *corev1.Secret
	name := fmt.Sprintf("%s %s/%s", r.kind, p.Target, r.name)
	if r.kind == p.WidgetKind().Kind {
		name = fmt.Sprintf("%s %s/%s", p.WidgetKind(), p.Target, r.name)
	}
	for _, o := range p.snapshots() {
		holds := o.GetAnnotations()[holdsAnnotation]
		if (holds == name || strings.HasPrefix(holds, name+" for ")) && (latest == nil || holds > latest.Annotations[holdsAnnotation]) {
			latest = o.(*corev1.Secret)
		}
	}
	if latest == nil {
		return nil
	}
	var list unstructured.UnstructuredList
	must(p.T, unzipJSON(bytes.NewReader(latest.Data["content.json.gz"]), &list))
	return list.Items
}

// helpers returns the plan's staging claims, clones and backup claims, as long as a staging claim shows a migration under way.
func (p *play) helpers(v *view) (helpers []*corev1.PersistentVolumeClaim) {
	staging := false
	for _, claim := range v.claims {
		if role := claim.Labels[v1alpha1.RoleLabel]; role != "" && claim.Labels[v1alpha1.PlanLabel] == p.told.plan {
			helpers, staging = append(helpers, claim), staging || role == v1alpha1.RoleStaging
		}
	}
	if !staging {
		return nil
	}
	return helpers
}

// reserved reports whether a plan is binding a volume again, for which it makes no helper.
func (p *play) reserved(v *view) bool { return p.scenario.rebinds && len(markedVolumes(v)) > 0 }

// settle gives each claim the volume that it names, and starts the workload.
func (p *play) settle(helpers []*corev1.PersistentVolumeClaim) {
	p.Kubectl("delete", "jobs,pods", "--selector", v1alpha1.PlanLabel+"="+p.told.plan, "--cascade=foreground")
	inUse := map[string]bool{}
	for name := range maps.Values(p.scenario.writers) {
		claim := p.Claim(name)
		inUse[claim.Spec.VolumeName] = true
		if p.scenario.rebinds {
			p.patch(p.volume(claim.Spec.VolumeName), fmt.Sprintf(`{"spec":{"accessModes":[%q]}}`, claim.Spec.AccessModes[0]))
		}
		p.patch(p.volume(claim.Spec.VolumeName), fmt.Sprintf(`{"spec":{"claimRef":{"name":%q,"uid":%q}}}`, name, claim.UID))
		// The volume controller would otherwise take until its next round.
		p.patch(claim, `{"metadata":{"annotations":{"example.com/settled":"yes"}}}`)
		p.WaitUntil("claim "+name+" to be bound", func(g gomega.Gomega) {
			g.Expect(p.Claim(name).Status.Phase).To(gomega.Equal(corev1.ClaimBound))
		})
	}
	if p.scenario.workload == web {
		p.scaleTo(p.scenario.replicas)
	}
	for _, helper := range helpers {
		volume := helper.Spec.VolumeName
		if helper.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleBackup && !inUse[volume] {
			continue
		}
		if volume != "" {
			p.deeds.retained = true
			p.patch(p.volume(volume), `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
		}
		p.delete(helper)
	}
	if p.scenario.snapshots {
		for _, snapshot := range p.standing(&snapshotv1.VolumeSnapshotList{}, client.MatchingLabels{v1alpha1.PlanLabel: p.told.plan}) {
			p.delete(snapshot)
		}
	}
}

func (p *play) volume(name string) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{}
	volume.Name = name
	return volume
}

func (p *play) letGo() {
	p.log = append(p.log, ">>> let go")
	records := p.snapshots()
	for _, rem := range p.Remediations() {
		records = append(records, rem)
	}
	for _, o := range records {
		p.patch(o, `{"metadata":{"finalizers":null}}`)
	}
	p.throughFlux(func() {
		p.patch(p.Get(), fmt.Sprintf(`{"metadata":{"finalizers":["finalizers.fluxcd.io"],"annotations":{%q:null}},"spec":{"suspend":false}}`, v1alpha1.HoldAnnotation))
	})
}
