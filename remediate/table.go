package remediate

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// field is a part of an object that the API server will not update.
type field struct {
	path string
	// with are paths that move together with path, and that the server may name in its place.
	with []string
	// remedy is empty for a field that we never change.
	remedy v1alpha1.Remedy
	// filled marks a field that the cluster fills in when a chart leaves it out. Helm would blank it again
	// on any replacement, so only a value that the chart sets can be repaired.
	filled bool
}

// kind is what we know about updating one kind of object.
type kind struct {
	group, name string
	// fields come in order of precedence: an object takes the remedy of its first refused field.
	fields []field
	// unnamed are the paths that stand for a refusal in which the server does not name the field.
	unnamed []string
	// follows are paths that are valid only together with the refused fields' values.
	follows []string
	// private keeps values out of plans and plan IDs: they may be secret, or random on every render.
	private bool
}

func fields(remedy v1alpha1.Remedy, paths ...string) []field {
	all := make([]field, len(paths))
	for i, path := range paths {
		all[i] = field{path: path, remedy: remedy}
	}
	return all
}

// kinds is the table of immutable fields. docs/remedies.md lists the same.
var kinds = []kind{
	{name: "Service", fields: []field{
		{path: "spec.clusterIP", with: []string{"spec.clusterIPs"}, remedy: v1alpha1.RecreateService},
		{path: "spec.ipFamilies", with: []string{"spec.ipFamilyPolicy"}, remedy: v1alpha1.RecreateService},
		{path: "spec.loadBalancerClass", remedy: v1alpha1.RecreateService},
		{path: "spec.healthCheckNodePort", remedy: v1alpha1.RecreateService, filled: true},
	}},
	{name: "PersistentVolumeClaim", unnamed: []string{"spec", ""}, fields: []field{
		{path: "spec.accessModes", remedy: v1alpha1.MigratePVC},
		{path: "spec.storageClassName", remedy: v1alpha1.MigratePVC, filled: true},
		{path: "spec.resources.requests.storage", remedy: v1alpha1.MigratePVC},
		{path: "spec.volumeName", filled: true},
		{path: "spec.volumeMode"},
		{path: "spec.selector"},
		{path: "spec.dataSource", with: []string{"spec.dataSourceRef"}},
	}},
	{group: "apps", name: "StatefulSet", unnamed: []string{"spec"}, follows: []string{"spec.template"}, fields: append(
		fields(v1alpha1.OrphanStatefulSet, "spec.volumeClaimTemplates", "spec.selector", "spec.serviceName",
			"spec.podManagementPolicy"),
		field{path: "spec.updateStrategy", remedy: v1alpha1.SwitchStrategy})},
	{group: "apps", name: "Deployment", follows: []string{"spec.template"}, fields: []field{
		{path: "spec.selector", remedy: v1alpha1.OrphanWorkload},
		{path: "spec.strategy", remedy: v1alpha1.SwitchStrategy},
	}},
	{group: "apps", name: "DaemonSet", follows: []string{"spec.template"}, fields: fields(v1alpha1.OrphanWorkload, "spec.selector")},
	{group: "batch", name: "Job", private: true, follows: []string{"spec"}, fields: fields(v1alpha1.RerunJob,
		"spec.template", "spec.selector", "spec.completions", "spec.completionMode", "spec.podFailurePolicy",
		"spec.backoffLimitPerIndex", "spec.successPolicy", "spec.managedBy")},
	{name: "ConfigMap", fields: fields(v1alpha1.RecreateObject, "data", "binaryData", "immutable")},
	{name: "Secret", private: true, follows: []string{"data", "stringData"}, fields: []field{
		{path: "type", remedy: v1alpha1.RecreateObject},
		{path: "data", with: []string{"stringData"}, remedy: v1alpha1.RecreateObject},
		{path: "immutable", remedy: v1alpha1.RecreateObject},
	}},
	{group: "rbac.authorization.k8s.io", name: "RoleBinding", fields: fields(v1alpha1.RecreateObject, "roleRef")},
	{group: "rbac.authorization.k8s.io", name: "ClusterRoleBinding", fields: fields(v1alpha1.RecreateObject, "roleRef")},
	{group: "storage.k8s.io", name: "StorageClass", fields: fields(v1alpha1.RecreateObject,
		"provisioner", "parameters", "reclaimPolicy", "volumeBindingMode")},
	{group: "storage.k8s.io", name: "CSIDriver", unnamed: []string{"spec"}, fields: []field{
		// The server misspells this one.
		{path: "spec.attachRequired", with: []string{"spec.attachedRequired"}, remedy: v1alpha1.RecreateObject},
		{path: "spec.volumeLifecycleModes", remedy: v1alpha1.RecreateObject},
		{path: "spec.fsGroupPolicy", remedy: v1alpha1.RecreateObject},
		{path: "spec.podInfoOnMount", remedy: v1alpha1.RecreateObject},
		{path: "spec.storageCapacity", remedy: v1alpha1.RecreateObject},
	}},
	{group: "scheduling.k8s.io", name: "PriorityClass", fields: fields(v1alpha1.RecreateObject, "value", "preemptionPolicy")},
	{group: "networking.k8s.io", name: "IngressClass", fields: fields(v1alpha1.RecreateObject, "spec.controller")},
}

func (f field) paths() []string { return append([]string{f.path}, f.with...) }

// covers reports whether a path, as the server prints it, lies in this field.
func (f field) covers(named string) bool {
	for _, path := range f.paths() {
		// Old servers capitalise some paths.
		rest, ok := strings.CutPrefix(strings.ToLower(named), strings.ToLower(path))
		if ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return true
		}
	}
	return false
}

// kindNamed returns nil for a kind that has no row.
func kindNamed(name string) *kind {
	for i := range kinds {
		if kinds[i].name == name {
			return &kinds[i]
		}
	}
	return nil
}

// kindOf also looks at the group: a custom resource may be called Service too.
func kindOf(gvk schema.GroupVersionKind) *kind {
	if k := kindNamed(gvk.Kind); k != nil && k.group == gvk.Group {
		return k
	}
	return nil
}

// remedyFor returns the remedy for a field as the server names it, or "" where none applies.
func remedyFor(kindName, named string) v1alpha1.Remedy {
	k := kindNamed(kindName)
	if k == nil {
		return ""
	}
	for _, f := range k.fields {
		if f.covers(named) {
			return f.remedy
		}
	}
	for _, path := range k.unnamed {
		if path == named {
			return k.fields[0].remedy
		}
	}
	return ""
}
