package loss

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// Uses reports whether one of the workloads or CronJobs among some objects gives its pods a claim.
func Uses(objects []*kube.Object, claim kube.Ref) bool {
	return bestUse(append(workloadsOf(objects), cronJobsOf(objects)...), claim) > 0
}

// Replaces reports whether an upgrade puts the claim heir in the place of the claim old.
func Replaces(target *release.Target, old, heir kube.Ref) bool {
	before, after := deployedOf(target), target.Wanted()
	if made, _ := Definition(after, heir); made == nil || Uses(after, old) {
		return false
	}
	// The controller sees only the built-in kinds begin to use a claim.
	next := slices.DeleteFunc(slices.Clone(after), func(obj *kube.Object) bool {
		return !slices.ContainsFunc([]kube.Ref{kube.Deployments, kube.StatefulSets, kube.DaemonSets, kube.CronJobs}, kube.RefTo(obj).Is)
	})
	users := slices.DeleteFunc(append(workloadsOf(next), cronJobsOf(next)...), func(w *appsv1.StatefulSet) bool { return lacksReplica(w, old, heir) })
	return bestUse(users, heir) >= bestUse(append(workloadsOf(before), cronJobsOf(before)...), old)
}

// lacksReplica reports whether heir is the claim of a replica that the chart does not have. A claim that keeps its ordinal is in
// its place all the same, since an autoscaler may have set the size.
func lacksReplica(set *appsv1.StatefulSet, old, heir kube.Ref) bool {
	_, made := kube.TemplateOf(set, heir.Name)
	ordinal := kube.Ordinal(heir.Name)
	return made && ordinal >= kube.FirstOrdinal(set)+max(int(ptr.Deref(set.Spec.Replicas, 1)), 1) && ordinal != kube.Ordinal(old.Name)
}

// Definition returns a claim as Helm or a StatefulSet would create it from some objects, or nil. It also names that StatefulSet.
func Definition(objects []*kube.Object, claim kube.Ref) (_ *kube.Object, statefulSet string) {
	if i := slices.IndexFunc(objects, func(obj *kube.Object) bool { return kube.RefTo(obj) == claim }); i >= 0 {
		return objects[i], ""
	}
	for _, obj := range objects {
		if !kube.RefTo(obj).Is(kube.StatefulSets) || obj.GetNamespace() != claim.Namespace {
			continue
		}
		set := kube.As[appsv1.StatefulSet](obj)
		template, made := kube.TemplateOf(set, claim.Name)
		for _, item := range kube.Items(kube.Value(obj, "spec.volumeClaimTemplates")) {
			if defined := kube.Fresh(&kube.Object{Object: item}); made && defined.GetName() == template.Name && set.Spec.Selector != nil {
				defined.SetGroupVersionKind(claim.GroupVersionKind())
				defined.SetNamespace(claim.Namespace)
				defined.SetName(claim.Name)
				defined.SetLabels(labels.Merge(template.Labels, set.Spec.Selector.MatchLabels))
				return defined, set.Name
			}
		}
	}
	return nil, ""
}

// place is where a workload mounts a claim.
type place struct {
	claim                         kube.Ref
	replica                       int
	workload, volume, image, path string
}

// placesOf returns where the workloads mount the claims for which counts reports true. A claim that is no replica's counts as the first one's.
func placesOf(workloads []*appsv1.StatefulSet, counts func(kube.Ref) bool) (places []place) {
	for _, w := range workloads {
		add := func(volume, name string, replica int) {
			p := place{claim: kube.Claims.In(w.Namespace).Named(name), replica: replica, workload: w.Name, volume: volume}
			if !counts(p.claim) {
				return
			}
			places = append(places, p)
			for _, container := range w.Spec.Template.Spec.Containers {
				for _, mount := range container.VolumeMounts {
					if p.image, p.path = repositoryOf(container.Image), mount.MountPath; mount.Name == volume {
						places = append(places, p)
					}
				}
			}
		}
		for _, template := range w.Spec.VolumeClaimTemplates {
			for replica := range min(int(ptr.Deref(w.Spec.Replicas, 1)), maxPairedReplicas) {
				add(template.Name, kube.ClaimName(w, template.Name, kube.FirstOrdinal(w)+replica), replica)
			}
		}
		for _, volume := range w.Spec.Template.Spec.Volumes {
			if source := volume.PersistentVolumeClaim; source != nil {
				add(volume.Name, source.ClaimName, 0)
			}
		}
	}
	return places
}

// maxPairedReplicas bounds the work for a manifest that asks for any number of replicas.
const maxPairedReplicas = 200

// repositoryOf returns the last part of an image's name, without its tag or digest.
func repositoryOf(image string) string {
	image = image[strings.LastIndex(image, "/")+1:]
	return image[:strings.IndexAny(image+":", ":@")]
}

// likenesses are what two places may have in common, from the best evidence to the weakest. An empty part means that nothing is known.
var likenesses = []func(place) []string{
	func(p place) []string { return []string{p.workload, p.path} },
	func(p place) []string { return []string{p.image, p.path} },
	func(p place) []string { return []string{p.workload, p.volume} },
	func(p place) []string { return []string{p.workload} },
}

// findHeirs gives each lost claim the new claim that evidently takes its place. Evident means that no other claim is as alike.
func (s *survey) findHeirs(before, after []*kube.Object) {
	if len(s.found) == 0 {
		return
	}
	former, next := workloadsOf(before), workloadsOf(after)
	lost := map[kube.Ref]*Loss{}
	for i, l := range s.found {
		lost[l.Ref] = &s.found[i]
	}
	olds := placesOf(former, func(claim kube.Ref) bool { return lost[claim] != nil && bestUse(next, claim) == 0 })
	news := placesOf(next, func(claim kube.Ref) bool {
		defined, _ := Definition(after, claim)
		return defined != nil && bestUse(former, claim) == 0
	})
	for _, likeness := range likenesses {
		oldsBy, newsBy := claimsBy(olds, likeness), claimsBy(news, likeness)
		heirs, claimants := map[kube.Ref][]kube.Ref{}, map[kube.Ref][]kube.Ref{}
		for key, claims := range oldsBy {
			for _, old := range claims {
				for _, heir := range newsBy[key] {
					heirs[old], claimants[heir] = addNew(heirs[old], heir), addNew(claimants[heir], old)
				}
			}
		}
		taken := map[kube.Ref]bool{}
		for old, candidates := range heirs {
			if len(candidates) == 1 && len(claimants[candidates[0]]) == 1 {
				lost[old].Heir, taken[old], taken[candidates[0]] = candidates[0].Name, true, true
			}
		}
		isTaken := func(p place) bool { return taken[p.claim] }
		olds, news = slices.DeleteFunc(olds, isTaken), slices.DeleteFunc(news, isTaken)
	}
}

// claimsBy groups the claims of the same namespace and replica that are alike. It keeps two of each group, which is enough to show doubt.
func claimsBy(places []place, likeness func(place) []string) map[string][]kube.Ref {
	groups := map[string][]kube.Ref{}
	for _, p := range places {
		if parts := likeness(p); !slices.Contains(parts, "") {
			key := kube.JSON([]any{p.claim.Namespace, p.replica, parts})
			groups[key] = addNew(groups[key], p.claim)
		}
	}
	return groups
}

func addNew(claims []kube.Ref, claim kube.Ref) []kube.Ref {
	if len(claims) > 1 || slices.Contains(claims, claim) {
		return claims
	}
	return append(claims, claim)
}
