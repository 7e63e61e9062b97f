package backup

import (
	"cmp"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// place is a namespace to search, or "" for all, on the local cluster or on that of a remote release.
type place struct {
	remote    *helmv2.HelmRelease
	namespace string
}

func placeOf(of *plans.Subject, namespace string) place {
	if of.Release != nil && of.Release.Spec.KubeConfig != nil {
		return place{of.Release, namespace}
	}
	return place{nil, namespace}
}

func (p place) String() string {
	text := "namespace " + p.namespace
	if p.namespace == "" {
		text = "all namespaces"
	}
	if p.remote != nil {
		text += " on the cluster of " + client.ObjectKeyFromObject(p.remote).String()
	}
	return text
}

// ClusterOf names the cluster of a release, or for nil the local one.
func ClusterOf(hr *helmv2.HelmRelease) string {
	switch {
	case hr == nil || hr.Spec.KubeConfig == nil:
		return "local"
	case hr.Spec.KubeConfig.SecretRef != nil:
		return hr.Namespace + "/" + hr.Spec.KubeConfig.SecretRef.Name
	}
	return hr.Namespace + "/" + ptr.Deref(hr.Spec.KubeConfig.ConfigMapRef, meta.LocalObjectReference{}).Name
}

// releasePlaces returns where releases have their objects. A remote cluster is searched once, however many of them it has.
func releasePlaces(subjects []*plans.Subject) (places []place) {
	remote := map[string]int{}
	for _, of := range subjects {
		switch at, known := remote[ClusterOf(of.Release)]; {
		case of.Release == nil:
		case of.Release.Spec.KubeConfig == nil || !known:
			remote[ClusterOf(of.Release)] = len(places)
			places = append(places, placeOf(of, of.Release.GetReleaseNamespace()))
		case places[at].namespace != of.Release.GetReleaseNamespace():
			places[at].namespace = ""
		}
	}
	return places
}

// recordedPlaces returns where the releases' plans have made backup claims.
func recordedPlaces(subjects []*plans.Subject) (places []place) {
	for _, of := range subjects {
		for _, b := range recordedBy(of) {
			places = append(places, placeOf(of, b.Namespace))
		}
		for _, rem := range of.Remediations {
			for _, b := range rem.Status.Blockers {
				// A backup claim exists before it is recorded.
				if (b.Remedy == v1alpha1.MigratePVC || b.Remedy == v1alpha1.RestoreBackup || b.Remedy == v1alpha1.MoveClaim) && rem.Status.Run != nil {
					places = append(places, placeOf(of, b.Namespace))
				}
			}
		}
	}
	return places
}

// recordedBy returns the backup claims that a release's Remediations name. They may have been deleted since.
func recordedBy(of *plans.Subject) (backups []Claim) {
	for _, rem := range of.Remediations {
		for _, b := range rem.Status.Backups {
			backups = append(backups, Claim{Backup: b, PlanID: rem.Status.PlanID, State: StateUnknown})
		}
	}
	return backups
}

// recorded returns the backup claims that Remediations say are in this place.
func (p place) recorded(subjects []*plans.Subject) (backups []Claim) {
	for _, of := range subjects {
		backups = append(backups, slices.DeleteFunc(recordedBy(of), func(b Claim) bool {
			return placeOf(of, cmp.Or(p.namespace, b.Namespace)) != place{p.remote, b.Namespace}
		})...)
	}
	return backups
}
