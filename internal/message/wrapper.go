package message

import (
	"regexp"
	"slices"
	"strings"
)

// A wrapper is what a client puts in front of the server's answer. It names the object even where the answer does not.
var (
	helmPatch  = pattern(`^[Cc]annot patch (?:["']* ([^"']{0,253}?) ["']*) with kind ([A-Z][A-Za-z0-9]*)`)
	helm2Patch = pattern(`^Cannot patch ([A-Z][A-Za-z0-9]*) : "+ ([^"]*) "+ \(`)
	helmApply  = pattern(`^[a-z]+? object ([a-z0-9-]*) / ([^/,]+) / v[a-z0-9]+ , Kind = ([A-Za-z0-9]+) :`)
	kubectl    = pattern(`^GroupVersionKind: "+ ([^/"]*) / [^"]* Kind = ([A-Za-z0-9]+) "+
		Name: "+ ([^"]*) "+ , Namespace: "([^"]*)"`)
)

// readWrapper reads the wrapper whose first words are at the text's start.
func readWrapper(t text) (s subject, ok bool) {
	t = t.head(3 * maxName)
	s.form = wrapped
	if m := helmPatch.FindStringSubmatch(t.s); m != nil {
		start := len(m[0]) - len(m[2])
		s.Name, s.Kind = m[1], leadingKind(t.slice(start, len(m[0])))
		s.end = start + len(s.Kind)
	} else if m := helm2Patch.FindStringSubmatch(t.s); m != nil {
		s.Kind, s.Name, s.end = m[1], m[2], len(m[0])
	} else if m := kubectl.FindStringSubmatch(t.s); m != nil {
		s.Custom, s.Kind, s.Name, s.Namespace, s.end = isCustom(m[1]), m[2], m[3], m[4], len(m[0])
	} else if m := helmApply.FindStringSubmatchIndex(t.s); m != nil {
		s.Namespace, s.Kind, s.end = t.s[m[2]:m[3]], t.s[m[6]:m[7]], m[1]
		var group string
		s.Name, group = splitNameAndGroup(t.slice(m[4], m[5]), s.Kind)
		s.Custom = isCustom(group)
	}
	return s, s.end > 0
}

// leadingKind separates a kind from the words that follow it when a title leaves out the colon.
func leadingKind(t text) string {
	for i := 1; i < len(t.s); i++ {
		if t.spaceAt(i) || t.breakAt(i) && (t.s[i:] == typeForbidden || t.s[i:] == "Error") {
			return t.s[:i]
		}
	}
	return t.s
}

// splitNameAndGroup separates a name from a group, which only white space had kept apart.
func splitNameAndGroup(t text, kind string) (name, group string) {
	end := len(t.s)
	if start := t.wordStart(isNameByte); start > 0 && t.spaceAt(start) {
		return t.s[:start], t.s[start:]
	}
	if group, ok := groupOf[kind]; ok && strings.HasSuffix(t.s, group) {
		return t.s[:end-len(group)], group
	}
	for _, sign := range []gap{padded, lineBreak} {
		for i := 1; i < end; i++ {
			if t.gaps[i]&sign != 0 {
				return t.s[:i], t.s[i:]
			}
		}
	}
	return t.s, ""
}

// Operators and Flux's kustomize-controller name an object as Kind/name, Kind/namespace/name or Kind "name".
var mention = pattern(`(?: / (?:([a-z0-9-]+) /)? ([a-z0-9][a-z0-9.-]*?) | " ([a-z0-9][a-z0-9.-]*) " )
	(?: : | dry-run failed | apply failed )`)

// lastMention returns the last object that the text names in passing, as a wrapper.
func lastMention(t text) (s subject) {
	for _, m := range mention.FindAllStringSubmatchIndex(t.s, -1) {
		ref := kindBefore(t.slice(0, m[0]))
		if ref.kind == "" || m[4] >= 0 && slices.Contains(t.gaps[m[4]+1:m[5]], blank) {
			continue
		}
		s = subject{form: wrapped, start: m[0] - ref.length, end: m[1]}
		s.Kind, s.Custom = ref.kind, ref.custom
		s.Namespace, s.Name = capture(t, m, 1), capture(t, m, 2)+capture(t, m, 3)
	}
	return s
}

func capture(t text, match []int, n int) string {
	if match[2*n] < 0 {
		return ""
	}
	return t.s[match[2*n]:match[2*n+1]]
}

var (
	replacing = pattern(`failed to replace object | error when replacing`)
	creating  = pattern(`failed to create resource | error when creating | INSTALLATION FAILED`)
	updating  = pattern(`[Cc]annot patch | error when patching | UPGRADE FAILED | &&`)
	hook      = pattern(`(?:pre|post)-(?:install|upgrade|rollback) hooks? failed | Hook (?:pre|post)-(?:install|upgrade|rollback)`)
)

// readLeadIn notes what the words in front of a subject say of the request.
func (s *subject) readLeadIn(lead text) {
	last := func(re *regexp.Regexp) int {
		all := re.FindAllStringIndex(lead.s, -1)
		if all == nil {
			return -1
		}
		return all[len(all)-1][0]
	}
	replace, create, update := last(replacing), last(creating), last(updating)
	s.Replaced = replace > max(create, update)
	s.created = create > max(replace, update)
	s.Hook = last(hook) > strings.LastIndex(lead.s, "&&")
}
