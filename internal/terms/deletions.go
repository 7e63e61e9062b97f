package terms

import (
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// shortKinds are the kinds that hold data, in lower case, with kubectl's short names.
var shortKinds = map[string]string{"persistentvolumeclaim": "pvc", "persistentvolume": "pv", "namespace": "ns", "customresourcedefinition": "crd"}

// DeletionEntry returns the entry by which a user accepts an object's deletion.
func DeletionEntry(ref kube.Ref) string { return path.Join(ref.Kind, ref.Namespace, ref.Name) }

// ParseDeletions splits a list of such entries. An object may also be named as messages name it, with a space after its kind.
func ParseDeletions(list string) (entries []string) {
	var kind string
	for word := range strings.FieldsFuncSeq(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if kind == "" && isDataKind(word) {
			kind = word
			continue
		}
		entries, kind = append(entries, path.Join(kind, word)), ""
	}
	return entries
}

func isDataKind(word string) bool {
	for long, short := range shortKinds {
		if word == long || word == short {
			return true
		}
	}
	return false
}

// names reports whether an entry can mean an object. Deleting a namespace deletes all that is in it, so that must be named with its kind.
func names(entry string, ref kube.Ref) bool {
	kind := strings.ToLower(ref.Kind)
	prefixes := []string{kind, shortKinds[kind]}
	if kind != "namespace" {
		prefixes = append(prefixes, "")
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool {
		return entry == path.Join(prefix, ref.Name) || entry == path.Join(prefix, ref.Namespace, ref.Name)
	})
}

// AcceptsDeletion returns the entry that names an object, or "". An entry that could also mean another object at stake does not count.
func (t Terms) AcceptsDeletion(ref kube.Ref, atStake []kube.Ref) string {
	for _, entry := range t.Deletions {
		if names(entry, ref) && !slices.ContainsFunc(atStake, func(other kube.Ref) bool { return other != ref && names(entry, other) }) {
			return entry
		}
	}
	return ""
}
