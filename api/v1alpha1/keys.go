package v1alpha1

// Component is the source of our events and the manager of the fields that we write.
const Component = "helm-remediator"

// Annotations that users put on a HelmRelease.
const (
	// AllowAnnotation gives standing consent: remedies separated by commas, each with an optional "=pattern".
	AllowAnnotation = "helm-remediator.dev/allow"
	// ApproveAnnotation consents to one plan, by its ID.
	ApproveAnnotation = "helm-remediator.dev/approve"
	// ApproveByHandAnnotation does the same, on a release whose ApproveAnnotation is set in Git.
	ApproveByHandAnnotation = "helm-remediator.dev/approve-by-hand"
	// ApprovedByAnnotation signs an approval, as "<plan ID> <user name>". It counts only under the policy that checks it.
	ApprovedByAnnotation = "helm-remediator.dev/approved-by"
	// WindowAnnotation says when a plan may disrupt the application, as in "Sat,Sun 02:00-05:00 Europe/Paris".
	WindowAnnotation = "helm-remediator.dev/window"
	// RestoreAnnotation asks for a plan that gives a claim the data of a backup claim, named as "namespace/name".
	// The command line adds words that limit the request to the plan that it has shown.
	RestoreAnnotation = "helm-remediator.dev/restore"
	// RetryAnnotation names a Failed or Aborted plan, to permit another attempt, or a Blocked plan, to have it made again.
	// The controller removes it.
	RetryAnnotation = "helm-remediator.dev/retry"
	// StatefulSetClaimsAnnotation is ClaimsKeep, ClaimsExpand or ClaimsMigrate. The default is ClaimsExpand.
	StatefulSetClaimsAnnotation = "helm-remediator.dev/statefulset-claims"
	// AcceptLossAnnotation lists, separated by commas, what files may lose on a new volume that cannot keep it.
	AcceptLossAnnotation = "helm-remediator.dev/accept-loss"
	// AcceptDeletionAnnotation lists, separated by commas, the objects with data that an upgrade may delete,
	// as in "PersistentVolumeClaim/shop/data".
	AcceptDeletionAnnotation = "helm-remediator.dev/accept-deletion"
	// MoveClaimsAnnotation lists the claims whose data is to follow them to a new name, as in "app-data=app, data=data-web-0".
	MoveClaimsAnnotation = "helm-remediator.dev/move-claims"
	// ColdCopyAnnotation is ColdCopyFallback or ColdCopyNoSnapshot.
	ColdCopyAnnotation = "helm-remediator.dev/cold-copy"
	// MaxDowntimeAnnotation is the longest time for which a plan may keep a claim's consumers stopped, as in "30s".
	MaxDowntimeAnnotation = "helm-remediator.dev/max-downtime"
)

// Values of ColdCopyAnnotation.
const (
	// ColdCopyFallback lets a claim be copied wholly during the stop, should its driver refuse a second mount or a snapshot.
	ColdCopyFallback = "fallback"
	// ColdCopyNoSnapshot has a claim that allows no second mount copied wholly during one stop, although it could be snapshotted.
	ColdCopyNoSnapshot = "no-snapshot"
)

// Values of StatefulSetClaimsAnnotation.
const (
	ClaimsKeep    = "keep"
	ClaimsExpand  = "expand"
	ClaimsMigrate = "migrate"
)

// Marks that the controller writes.
const (
	// Finalizer holds a HelmRelease, its Remediation and the snapshots while work is under way.
	Finalizer = "helm-remediator.dev/finalizer"
	// StagingFinalizer holds a HelmRelease while a plan that is set aside keeps a staging claim, which only the release's account can remove.
	StagingFinalizer = "helm-remediator.dev/staging"
	// MovingFinalizer holds a HelmRelease while it has MovingAnnotation, so that its deletion leaves no reserved claim behind.
	MovingFinalizer = "helm-remediator.dev/moving"
	// HoldAnnotation, on a HelmRelease, names the Remediation that suspended it.
	HoldAnnotation = "helm-remediator.dev/hold"
	// AbortedAnnotation, on a HelmRelease, names a plan whose Remediation was deleted while it ran.
	AbortedAnnotation = "helm-remediator.dev/aborted"
	// SpentAnnotation, on a HelmRelease, lists the plan IDs whose approval has been used, each as "<ID>:<ID of the same change next time>".
	SpentAnnotation = "helm-remediator.dev/spent"
	// PlanAnnotation, on a replaced object, holds the ID of the plan that replaced it.
	PlanAnnotation = "helm-remediator.dev/plan"
	// ReleaseLabel, on a Remediation and its Secrets, names the HelmRelease.
	ReleaseLabel = "helm-remediator.dev/release"
	// PlanLabel, on movers, staging claims and backup claims, holds the ID of the plan that made them.
	PlanLabel = "helm-remediator.dev/plan"
	// RoleLabel, on the same objects, is RoleMover, RoleStaging, RoleBackup, RoleSnapshot or RoleClone. On a Lease it is RoleLock.
	RoleLabel = "helm-remediator.dev/role"
	// ClaimAnnotation, on the same objects, names the claim that they serve.
	ClaimAnnotation = "helm-remediator.dev/claim"
	// MigrationAnnotation, on a PersistentVolume or a staging or backup claim, ties it to a migration:
	// "<HelmRelease UID>/<plan ID>/<claim's namespace>/<claim's name>".
	MigrationAnnotation = "helm-remediator.dev/migration"
	// OriginAnnotation, on a migrated claim and its backups, holds the UID of the claim in which their data began.
	OriginAnnotation = "helm-remediator.dev/origin"
	// ReclaimPolicyAnnotation, on such a volume, holds the reclaim policy to put back.
	ReclaimPolicyAnnotation = "helm-remediator.dev/reclaim-policy"
	// MovingAnnotation, on a HelmRelease, lists the moves of claims that have begun and are not over, as "<namespace>/<old name>=<new name>".
	MovingAnnotation = "helm-remediator.dev/moving"
	// MoveAnnotation, on both claims of such a move, holds its entry in that list. On their volume, "<HelmRelease UID>/" comes first.
	MoveAnnotation = "helm-remediator.dev/move"
	// ResourcePolicyAnnotation, on such a claim, holds the value of helm.sh/resource-policy to put back.
	ResourcePolicyAnnotation = "helm-remediator.dev/resource-policy"
	// StoppedSelector, in the node selector of a DaemonSet, stops it: no node has such a label.
	StoppedSelector = "helm-remediator-stopped"
)

// Values of RoleLabel.
const (
	RoleMover   = "mover"
	RoleStaging = "staging"
	RoleBackup  = "backup"
	RoleLock    = "lock"
	// RoleSnapshot is for a VolumeSnapshot of the claim, and RoleClone for the claim that is made of it.
	RoleSnapshot = "snapshot"
	RoleClone    = "clone"
)
