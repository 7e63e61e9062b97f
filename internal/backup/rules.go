package backup

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

// These are the reasons for which a backup claim is not deleted or not restored.
const (
	NotFound         plans.Reason = "BackupNotFound"
	Ambiguous        plans.Reason = "BackupAmbiguous"
	Unreadable       plans.Reason = "BackupUnreadable"
	InUse            plans.Reason = "BackupInUse"
	Migrating        plans.Reason = "Migrating"
	Unfinished       plans.Reason = "MigrationUnfinished"
	Mounted          plans.Reason = "BackupMounted"
	LastCopy         plans.Reason = "LastCopy"
	PlanRunning      plans.Reason = "PlanRunning"
	AlreadyRequested plans.Reason = "RestoreAlreadyRequested"
	RequestDropped   plans.Reason = "RestoreRequestDropped"
)

// pick returns the one backup claim called NAME or NAMESPACE/NAME, provided that it could be read and no plan uses it.
func (l Listing) pick(namespace, name string) (Claim, error) {
	found := slices.DeleteFunc(slices.Clone(l.Backups), func(b Claim) bool { return b.Name != name && b.Key().String() != name })
	var nobody plans.Subject
	switch {
	case len(found) == 0:
		return Claim{}, nobody.Refuse(NotFound, "no release in namespace %s has a backup claim %s", namespace, name)
	case len(found) > 1:
		return Claim{}, nobody.Refuse(Ambiguous, "%d backup claims have that name. Add the namespace, as in %s", len(found), found[0].Key())
	case found[0].State == StateUnknown:
		return Claim{}, nobody.Refuse(Unreadable, "%s", strings.Join(l.Warnings, "; "))
	case found[0].State == StateInUse:
		return Claim{}, nobody.Refuse(InUse, "backup claim %s is in use by a plan that is running, and may hold the only good copy. Wait until that plan has ended", name)
	}
	return found[0], nil
}

// Deletion holds all the facts that decide whether a backup claim may be deleted. An object that was not found is empty.
type Deletion struct {
	Backup  Claim
	Subject *plans.Subject
	// EvenIfLast is the user's consent to delete what may be the last copy of the data.
	EvenIfLast bool
	// Object is the backup claim, and Migrated is the claim whose old data it holds.
	Object, Migrated corev1.PersistentVolumeClaim
	// Volume is the backup claim's volume. It is also empty if the user may not read volumes.
	Volume corev1.PersistentVolume
	// Pods are those that mount the backup claim.
	Pods []corev1.Pod
	// Staging and Backups are the claims that plans have made for the migrated claim.
	Staging, Backups []corev1.PersistentVolumeClaim
}

// WhyNotDelete returns the first Refusal of a deletion, or nil. EvenIfLast overrides only the reason LastCopy.
func WhyNotDelete(d *Deletion) error {
	refuse := func(reason plans.Reason, format string, args ...any) error {
		return d.Subject.Refuse(reason, "backup claim %s is not deleted: %s", d.Backup.Key(), fmt.Sprintf(format, args...))
	}
	switch hr := d.Subject.Release; {
	case slices.ContainsFunc(d.Subject.Remediations, d.Backup.isUsedBy), hr != nil && policy.RestoreRequest(hr) == d.Backup.Key().String():
		return refuse(InUse, "a plan is using it, or somebody has asked to restore it")
	case len(d.Staging) > 0:
		// A staging claim reveals a plan whose release is not known here.
		return refuse(Migrating, "a plan is moving the data of claim %s", d.Backup.Claim)
	case d.Volume.Annotations[v1alpha1.MigrationAnnotation] != "":
		return refuse(Unfinished, "the migration that made it has not ended, so it may hold the only good copy. See docs/recovery.md")
	case len(d.Pods) > 0:
		return refuse(Mounted, "pod %s mounts it", d.Pods[0].Name)
	case d.EvenIfLast:
	case d.Migrated.Status.Phase != corev1.ClaimBound || d.Migrated.DeletionTimestamp != nil:
		return refuse(LastCopy, "claim %s is gone or not Bound, so the backup may be the last copy of its data", d.Backup.Claim)
	case !pvc.CarriesOn(&d.Migrated, &d.Object, d.Backups):
		return refuse(LastCopy, "claim %s may have been made anew, without the backup's data, so the backup may be the last copy", d.Backup.Claim)
	}
	return nil
}

// WhyNotRestore returns a Refusal if the release is gone, has a running plan, or has another request to restore.
func WhyNotRestore(of *plans.Subject) error {
	switch {
	case of.Release == nil:
		return of.Refuse(plans.ReleaseGone, "the backup claim belongs to no HelmRelease any more. To copy its files by hand, see docs/backups.md")
	case of.Running() != nil:
		return of.Refuse(PlanRunning, "plan %s of HelmRelease %s is running. Wait until it has ended, or abort it", of.Running().Status.PlanID, of.Key)
	case policy.RestoreRequest(of.Release) != "":
		return of.Refuse(AlreadyRequested, "somebody has already asked for a restore of %s. That request must be approved or dropped first", policy.RestoreRequest(of.Release))
	}
	return nil
}
