package message

import (
	"cmp"
	"slices"
)

// maxPaths bounds the paths kept for one object, and with them the cost of keeping each once.
const maxPaths = 64

func addPaths(paths []string, more ...string) []string {
	for _, path := range more {
		if path != "" && len(paths) < maxPaths && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func without(paths, drop []string) (kept []string) {
	for _, path := range paths {
		if !slices.Contains(drop, path) {
			kept = append(kept, path)
		}
	}
	return kept
}

type objectKey struct{ kind, namespace, name string }

// collection keeps each object once, however often a log repeats it.
type collection struct {
	refusals []Refusal
	// index finds each refusal by its kind, namespace and name. The first of each name can also be found without a namespace.
	index map[objectKey]int
}

func (c *collection) add(r Refusal) {
	if c.index == nil {
		c.index = map[objectKey]int{}
	}
	exact, anywhere := objectKey{r.Kind, r.Namespace, r.Name}, objectKey{r.Kind, "", r.Name}
	i, found := c.index[exact]
	first, named := c.index[anywhere]
	if !found && named && c.refusals[first].Namespace == "" {
		i, found = first, true
	}
	if found {
		c.refusals[i].merge(r)
	} else {
		i, c.refusals = len(c.refusals), append(c.refusals, r)
	}
	c.index[exact] = i
	if !named {
		c.index[anywhere] = i
	}
}

// merge adds what another mention of the same object says.
func (r *Refusal) merge(other Refusal) {
	r.Namespace = cmp.Or(r.Namespace, other.Namespace)
	r.LikelyKind = cmp.Or(r.LikelyKind, other.LikelyKind)
	r.Custom, r.Replaced, r.Hook = r.Custom || other.Custom, r.Replaced || other.Replaced, r.Hook || other.Hook
	r.Changed, r.Emptied = addPaths(r.Changed, other.Changed...), addPaths(r.Emptied, other.Emptied...)
	r.Exclusive, r.Taken, r.Managers = r.Exclusive || other.Exclusive, r.Taken || other.Taken, addPaths(r.Managers, other.Managers...)
	if other.Action == "" && r.Action == Rollback {
		r.Action = ""
	}
	r.addValues(other.Values...)
	r.AlsoInvalid = addPaths(r.AlsoInvalid, other.AlsoInvalid...)
	switch {
	case other.Immutable == r.Immutable:
		r.Fields = addPaths(r.Fields, other.Fields...)
	case other.Immutable:
		r.Fields = other.Fields
	}
	if other.Immutable || r.Cause == Unknown {
		r.Immutable, r.Cause = other.Immutable, other.Cause
	}
}

// list returns the refusals. It leaves out a nameless one that only repeats a piece of a named one, as a bug report's title does.
func (c *collection) list() []Refusal {
	type piece struct {
		kind, field string
		cause       Cause
	}
	named := map[piece]bool{}
	for _, r := range c.refusals {
		if r.Name == "" {
			continue
		}
		for _, field := range append([]string{""}, r.Fields...) {
			named[piece{r.Kind, field, r.Cause}], named[piece{"", field, r.Cause}] = true, true
		}
	}
	return slices.DeleteFunc(c.refusals, func(r Refusal) bool {
		isNew := func(field string) bool { return !named[piece{r.Kind, field, r.Cause}] }
		return r.Name == "" && !isNew("") && !slices.ContainsFunc(r.Fields, isNew)
	})
}
