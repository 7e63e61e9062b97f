package message

import (
	"slices"
	"strings"
)

// publicKinds hold nothing secret in the fields that an update may not change.
var publicKinds = []string{
	"Service", "PersistentVolumeClaim", "Deployment", "DaemonSet", "ReplicaSet", "RoleBinding", "ClusterRoleBinding", "PriorityClass",
	"CSIDriver", "IngressClass", "RuntimeClass", "EndpointSlice", "ResourceQuota", "CustomResourceDefinition",
}

const maxValue = 160

// goType matches what old servers print in front of a value.
var goType = pattern(`^(?: \[\]string | &? [a-z0-9]+\.[A-Z][A-Za-z]* )`)

func (s *subject) addValue(e fieldError) {
	if e.value == "" || len(e.value) > maxValue || e.path == "" || s.Custom || !slices.Contains(publicKinds, s.Kind) {
		return
	}
	value := goType.ReplaceAllString(e.value, "")
	if e.emptied() {
		value = `""`
	} else if bare := strings.Trim(value, `"[]{}`); !strings.Contains(bare, `"`) {
		value = bare
	}
	s.addValues(Value{Field: e.path, New: value})
}

func (r *Refusal) addValues(more ...Value) {
	for _, value := range more {
		if len(r.Values) < maxPaths && !slices.ContainsFunc(r.Values, func(v Value) bool { return v.Field == value.Field }) {
			r.Values = append(r.Values, value)
		}
	}
}

var (
	diffValue = pattern(`([-+]) "? (VolumeName|StorageClassName|VolumeMode) "? : &? "([a-zA-Z0-9.-]{0,253})"`)
	diffMode  = pattern(`([-+]) (?: AccessModes: \[\] core\.PersistentVolumeAccessMode \{ )? "(Read[A-Za-z]{4,20})"`)
)

// readClaimValues reads both sides of a claim's diff.
func (r *Refusal) readClaimValues(body text, request string) {
	var values []Value
	note := func(field, side, value string) {
		i := slices.IndexFunc(values, func(v Value) bool { return v.Field == field })
		if i < 0 {
			i, values = len(values), append(values, Value{Field: field})
		}
		if value == "" {
			value = `""`
		}
		if side == request {
			values[i].New = value
		} else {
			values[i].Old = value
		}
	}
	for _, m := range diffMode.FindAllStringSubmatch(body.s, maxPaths) {
		note("spec.accessModes", m[1], m[2])
	}
	for _, m := range diffValue.FindAllStringSubmatch(body.s, maxPaths) {
		note(specPath(m[2]), m[1], m[3])
	}
	r.addValues(values...)
}

var releaseName = pattern(`(?: failed for release | Upgrade "+ | Release "+) ([a-z0-9][a-z0-9./-]{0,130}?) (?: with chart | "+ failed )`)

// Release returns the name of the release that the text is about, or "" if it names none or several.
func Release(raw string) (name string) {
	for _, m := range releaseName.FindAllStringSubmatch(clean(raw).s, maxPaths) {
		switch {
		case name == "" || strings.HasSuffix(m[1], "/"+name):
			name = m[1]
		case m[1] != name && !strings.HasSuffix(name, "/"+m[1]):
			return ""
		}
	}
	return name
}
