package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// backup is a backup claim as status lists it.
type backup struct {
	v1alpha1.Backup
	PlanID string `json:"planID"`
	// Release and ReleaseNamespace are empty where nothing says whose backup it is any more.
	Release          string `json:"release"`
	ReleaseNamespace string `json:"releaseNamespace"`
	Remote           bool   `json:"remote"`
	// Cluster is localCluster, or the namespace/name of the Secret or ConfigMap that leads to it.
	Cluster string `json:"cluster"`
	// State is the claim's phase, or one of the states below.
	State string `json:"state"`
	// via is the release through whose kubeConfig it was found.
	via *helmv2.HelmRelease
	// madeFor is the UID of the release whose plan made it, as its mark has that.
	madeFor types.UID
}

func (b backup) key() client.ObjectKey { return client.ObjectKey{Namespace: b.Namespace, Name: b.Name} }

// isUsedBy reports whether a running plan has made the backup, or restores it.
func (b backup) isUsedBy(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseRunning && (b.PlanID != "" && rem.Status.PlanID == b.PlanID || rem.Status.Restore == b.key().String())
}

const localCluster = "local"

// clusterOf names the cluster of a release, or for nil our own.
func clusterOf(hr *helmv2.HelmRelease) string {
	switch {
	case hr == nil || hr.Spec.KubeConfig == nil:
		return localCluster
	case hr.Spec.KubeConfig.SecretRef != nil:
		return hr.Namespace + "/" + hr.Spec.KubeConfig.SecretRef.Name
	}
	return hr.Namespace + "/" + ptr.Deref(hr.Spec.KubeConfig.ConfigMapRef, meta.LocalObjectReference{}).Name
}

const (
	// stateInUse marks a claim that may hold the only good copy, since its plan has not ended.
	stateInUse       = "InUse"
	stateTerminating = "Terminating"
	// stateUnknown marks a claim that a Remediation records, and that could not be looked for.
	stateUnknown = "Unknown"
)

// backupTimeout bounds the whole search, on all clusters at once.
var backupTimeout = 5 * time.Second

// place is a namespace to search, or "" for all, on our own cluster or on that of a remote release.
type place struct {
	remote    *helmv2.HelmRelease
	namespace string
}

func (s *subject) placeOf(namespace string) place {
	if s.Release != nil && s.Release.Spec.KubeConfig != nil {
		return place{s.Release, namespace}
	}
	return place{nil, namespace}
}

func (s *subject) places() (places []place) {
	for _, rem := range s.Remediations {
		for _, b := range rem.Status.Backups {
			places = append(places, s.placeOf(b.Namespace))
		}
		for _, b := range rem.Status.Blockers {
			// A backup claim exists before it is recorded.
			if (b.Remedy == v1alpha1.MigratePVC || b.Remedy == v1alpha1.RestoreBackup) && rem.Status.Run != nil {
				places = append(places, s.placeOf(b.Namespace))
			}
		}
	}
	return places
}

// placesOf returns where these releases have their objects. Another cluster is searched once, however many of them it has.
func placesOf(releases []helmv2.HelmRelease) (places []place) {
	remote := map[string]int{}
	for i := range releases {
		hr := &releases[i]
		switch at, known := remote[clusterOf(hr)]; {
		case hr.Spec.KubeConfig == nil:
			places = append(places, place{nil, hr.GetReleaseNamespace()})
		case !known:
			remote[clusterOf(hr)], places = len(places), append(places, place{hr, hr.GetReleaseNamespace()})
		case places[at].namespace != hr.GetReleaseNamespace():
			places[at].namespace = ""
		}
	}
	return places
}

// strayBackups tells of recorded backups that were not found, and whose way to another cluster may have gone with their release.
func strayBackups(subjects []*subject, found []backup) (gaps []string) {
	for _, of := range subjects {
		for _, rem := range of.Remediations {
			for _, recorded := range rem.Status.Backups {
				if key := (backup{Backup: recorded}).key(); of.Release == nil && !slices.ContainsFunc(found, func(b backup) bool { return b.key() == key }) {
					gaps = append(gaps, fmt.Sprintf("HelmRelease %s is gone. If it had a spec.kubeConfig, backup claim %s may still be on that cluster", of.key, key))
				}
			}
		}
	}
	return gaps
}

// backupsOf returns one release's backup claims, and what could not be read.
func (c *cluster) backupsOf(ctx context.Context, of *subject) ([]backup, []string) {
	places := of.places()
	if of.Release != nil {
		places = append(places, of.placeOf(of.Release.GetReleaseNamespace()))
	}
	backups, gaps := c.searchBackups(ctx, []*subject{of}, places)
	return slices.DeleteFunc(backups, func(b backup) bool {
		return b.Release != of.key.Name || b.ReleaseNamespace != of.key.Namespace
	}), gaps
}

// backupsAround returns the backup claims in a namespace, and those of its releases wherever they are.
func (c *cluster) backupsAround(ctx context.Context, subjects []*subject, namespace string, places ...place) ([]backup, []string) {
	for _, of := range subjects {
		places = append(places, of.places()...)
	}
	places = slices.DeleteFunc(places, func(p place) bool { return p.remote == nil && namespace == "" })
	backups, gaps := c.searchBackups(ctx, subjects, append([]place{{nil, namespace}}, places...))
	return slices.DeleteFunc(backups, func(b backup) bool {
		return namespace != "" && b.ReleaseNamespace != namespace && (b.Remote || b.Namespace != namespace)
	}), gaps
}

func (c *cluster) searchBackups(ctx context.Context, subjects []*subject, places []place) (backups []backup, gaps []string) {
	ctx, cancel := context.WithTimeout(ctx, backupTimeout)
	defer cancel()
	var unique []place
	for _, p := range places {
		if !slices.Contains(unique, p) {
			unique = append(unique, p)
		}
	}
	found, errs := make([][]backup, len(unique)), make([]error, len(unique))
	var searches sync.WaitGroup
	for i, p := range unique {
		searches.Go(func() { found[i], errs[i] = c.searchInTime(ctx, p) })
	}
	searches.Wait()

	for i, p := range unique {
		if errs[i] != nil {
			gaps = append(gaps, fmt.Sprintf("backup claims in %s are listed from the records alone: %v", p, clarify(errs[i])))
			found[i] = recorded(subjects, p)
		}
		for _, b := range found[i] {
			b.Remote, b.Cluster, b.via = p.remote != nil, clusterOf(p.remote), p.remote
			backups = append(backups, b)
		}
	}
	for i := range backups {
		attribute(&backups[i], subjects)
	}
	// Releases that share a remote cluster find each other's claims. A name holds its plan's ID.
	slices.SortFunc(backups, func(a, b backup) int {
		return cmp.Or(strings.Compare(a.key().String(), b.key().String()), strings.Compare(a.State, b.State), strings.Compare(a.Cluster, b.Cluster))
	})
	backups = slices.CompactFunc(backups, func(a, b backup) bool { return a.key() == b.key() })
	slices.SortStableFunc(backups, func(a, b backup) int { return strings.Compare(a.Cluster, b.Cluster) })
	return backups, gaps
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

// searchInTime leaves a search behind when time is up, since API discovery heeds no context.
func (c *cluster) searchInTime(ctx context.Context, p place) ([]backup, error) {
	var backups []backup
	done := make(chan error, 1)
	go func() {
		var err error
		backups, err = c.search(ctx, p)
		done <- err
	}()
	select {
	case err := <-done:
		return backups, err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer in %s", backupTimeout)
	}
}

func (c *cluster) search(ctx context.Context, p place) (backups []backup, err error) {
	var reader client.Reader = c.Client
	if p.remote != nil {
		if reader, err = c.ClusterOf(ctx, p.remote); err != nil {
			return nil, err
		}
	}
	var claims corev1.PersistentVolumeClaimList
	if err := reader.List(ctx, &claims, client.InNamespace(p.namespace), client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleBackup}); err != nil {
		return nil, err
	}
	for i := range claims.Items {
		b := backupFrom(&claims.Items[i])
		labels := releaseLabels(ctx, reader, b)
		b.Release, b.ReleaseNamespace = labels[kube.NameLabel], labels[kube.NamespaceLabel]
		backups = append(backups, b)
	}
	return backups, nil
}

// releaseLabels returns those of the migrated claim, or of its StatefulSet. They outlast the Remediation and the release's UID.
func releaseLabels(ctx context.Context, reader client.Reader, b backup) map[string]string {
	var served corev1.PersistentVolumeClaim
	if _, err := kube.Find(ctx, reader, b.Namespace, b.Claim, &served); err != nil || served.Labels[kube.NameLabel] != "" {
		return served.Labels
	}
	var sets appsv1.StatefulSetList
	// Without that right, the backup is listed with no release.
	_ = reader.List(ctx, &sets, client.InNamespace(b.Namespace))
	for i := range sets.Items {
		if _, made := kube.TemplateOf(&sets.Items[i], b.Claim); made {
			return sets.Items[i].Labels
		}
	}
	return nil
}

func backupFrom(claim *corev1.PersistentVolumeClaim) backup {
	b := backup{
		Backup: v1alpha1.Backup{
			Namespace: claim.Namespace, Name: claim.Name, Claim: claim.Annotations[v1alpha1.ClaimAnnotation],
			Size: *claim.Spec.Resources.Requests.Storage(), CreatedAt: claim.CreationTimestamp,
		},
		PlanID: claim.Labels[v1alpha1.PlanLabel], State: string(claim.Status.Phase),
	}
	uid, _, _ := strings.Cut(claim.Annotations[v1alpha1.MigrationAnnotation], "/")
	b.madeFor = types.UID(uid)
	if capacity, bound := claim.Status.Capacity[corev1.ResourceStorage]; bound {
		b.Size = capacity
	}
	if claim.DeletionTimestamp != nil {
		b.State = stateTerminating
	}
	return b
}

// recorded returns the backups that Remediations put in a place.
func recorded(subjects []*subject, p place) (backups []backup) {
	for _, of := range subjects {
		for _, rem := range of.Remediations {
			for _, b := range rem.Status.Backups {
				if of.placeOf(cmp.Or(p.namespace, b.Namespace)) == (place{p.remote, b.Namespace}) {
					backups = append(backups, backup{Backup: b, PlanID: rem.Status.PlanID, State: stateUnknown})
				}
			}
		}
	}
	return backups
}

// attribute gives a backup to the release whose plan made it.
func attribute(b *backup, subjects []*subject) {
	for _, of := range subjects {
		// With the claim and the Remediation gone, only the backup's own mark is left.
		if b.Release == "" && b.madeFor != "" && of.Release != nil && of.Release.UID == b.madeFor {
			b.Release, b.ReleaseNamespace = of.key.Name, of.key.Namespace
		}
		for _, rem := range of.Remediations {
			if b.PlanID != "" && rem.Status.PlanID == b.PlanID {
				b.Release, b.ReleaseNamespace = of.key.Name, of.key.Namespace
			}
			if b.isUsedBy(rem) {
				b.State = stateInUse
			}
		}
	}
}
