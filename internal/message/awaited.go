package message

import "slices"

// Object is an object that a text names. Namespace is empty where the text gives none.
type Object struct{ Kind, Namespace, Name string }

var (
	awaited = pattern(`(?: [\[,] | resource | failed: ) ([A-Z][A-Za-z0-9]{1,62}) / (?: ([a-z0-9][a-z0-9-]{0,62})? / )? ([a-z0-9][a-z0-9.:-]{0,252}?)
		(?: status: ' | not ready\. | still exists\. | termination timeout )`)
	// This is the wording of Helm 4.0.
	awaitedByName = pattern(`resource not ready, name: ([a-z0-9][a-z0-9.-]{0,252}) , kind: ([A-Z][A-Za-z0-9]{1,62}) ,`)
)

// maxAwaited is about as many objects as Flux's longest message can name.
const maxAwaited = 1000

// Awaited returns the objects that a failed wait has listed. Helm 3's wait lists none.
func Awaited(raw string) (objects []Object) {
	t := clean(raw)
	add := func(o Object) {
		if !slices.Contains(objects, o) {
			objects = append(objects, o)
		}
	}
	for _, m := range awaited.FindAllStringSubmatch(t.s, maxAwaited) {
		add(Object{m[1], m[2], m[3]})
	}
	for _, m := range awaitedByName.FindAllStringSubmatch(t.s, maxAwaited) {
		add(Object{Kind: m[2], Name: m[1]})
	}
	return objects
}
