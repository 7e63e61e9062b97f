package v1alpha1

// Remedy names one way of getting an object out of an upgrade's way.
type Remedy string

// The remedies, spelled as AllowAnnotation takes them.
const (
	RecreateService   Remedy = "recreate-service"
	OrphanStatefulSet Remedy = "orphan-statefulset"
	MigratePVC        Remedy = "migrate-pvc"
	OrphanWorkload    Remedy = "orphan-workload"
	SwitchStrategy    Remedy = "switch-strategy"
	RerunJob          Remedy = "rerun-job"
	RecreateObject    Remedy = "recreate-object"
)

// Remedies returns every remedy.
func Remedies() []Remedy {
	return []Remedy{
		RecreateService, OrphanStatefulSet, MigratePVC, OrphanWorkload, SwitchStrategy, RerunJob, RecreateObject,
	}
}
