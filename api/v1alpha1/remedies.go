package v1alpha1

// Remedy names one way of getting an object out of an upgrade's way.
type Remedy string

// Names of remedies, spelled as AllowAnnotation takes them. Remedies lists them all.
const (
	RecreateService   Remedy = "recreate-service"
	OrphanStatefulSet Remedy = "orphan-statefulset"
	MigratePVC        Remedy = "migrate-pvc"
	RebindPVC         Remedy = "rebind-pvc"
	ExpandPVC         Remedy = "expand-pvc"
	OrphanWorkload    Remedy = "orphan-workload"
	SwitchStrategy    Remedy = "switch-strategy"
	RerunJob          Remedy = "rerun-job"
	RecreateObject    Remedy = "recreate-object"

	RecreateStateless  Remedy = "recreate-stateless"
	RecreateCustom     Remedy = "recreate-custom"
	DropField          Remedy = "drop-field"
	MakeWay            Remedy = "make-way"
	DeleteHook         Remedy = "delete-hook"
	RerunPod           Remedy = "rerun-pod"
	TrimStoredVersions Remedy = "trim-stored-versions"
	AdoptObject        Remedy = "adopt-object"
	MoveClaim          Remedy = "move-claim"
	DeleteStuckPod     Remedy = "delete-stuck-pod"
	RetryRelease       Remedy = "retry-release"
)

// RestoreBackup is the remedy of a plan that RestoreAnnotation has asked for. Only an approval starts one.
const RestoreBackup Remedy = "restore-backup"
