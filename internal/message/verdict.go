package message

import (
	"regexp"
	"strings"
)

var (
	// The server defaults rollingUpdate on create, and a patch to the strategy's type leaves it behind.
	leftoverStrategy = pattern(`^spec\. (?:strategy|updateStrategy) \.rollingUpdate $`)
	otherStrategy    = pattern(`^(?: may not be specified | only allowed for )`)
	// Only the server sets these fields, so a mismatch means that the client's copy is stale.
	serverOwned = pattern(`^metadata\. (?:uid|resourceVersion|generation|creationTimestamp|deletion)`)
	// saysImmutable matches the only reasons that are trusted anywhere inside a value that has no clear end.
	saysImmutable = pattern(`field is immutable | cannot change roleRef | may not change once set`)
)

// dumpedWhole lists the paths whose whole value the server prints almost only when it is immutable.
// Those values are long, so pastes and logs often end before the reason.
var dumpedWhole = map[string]*regexp.Regexp{
	"Job":                pattern(`^spec\.template$`),
	"Deployment":         pattern(`^spec\.selector$`),
	"DaemonSet":          pattern(`^spec\.selector$`),
	"ReplicaSet":         pattern(`^spec\.selector$`),
	"StatefulSet":        pattern(`^spec\.volumeClaimTemplates$`),
	"RoleBinding":        pattern(`^roleRef$`),
	"ClusterRoleBinding": pattern(`^roleRef$`),
}

// refusesUpdate reports whether a create would have accepted the value.
func (e *fieldError) refusesUpdate(s subject) bool {
	if e.typ != typeInvalid && e.typ != typeForbidden || e.path == wholePatch || serverOwned.MatchString(e.path) {
		return false
	}
	reason := reasonOf(e.detail)
	if leftoverStrategy.MatchString(e.path) && otherStrategy.MatchString(reason.s) {
		return !s.created
	}
	paths, known := dumpedWhole[s.Kind]
	known = known && paths.MatchString(e.path)
	if !e.unclosed {
		return findUpdateOnly(reason) >= 0 || cutReason(reason, known) || known && saysImmutable.MatchString(e.detail.s)
	}
	if saysImmutable.MatchString(e.detail.s) {
		return true
	}
	// Newer servers leave the value out of some errors.
	if !dumpedValue.MatchString(reason.s) && findUpdateOnly(reason) >= 0 {
		return true
	}
	// Shortening a printed value unbalances its braces, but mostly keeps the last one.
	if end := strings.LastIndex(e.detail.s, "}:"); end >= 0 && findUpdateOnly(reasonOf(e.detail.from(end+2))) >= 0 {
		return true
	}
	return known && !faultAfterDump.MatchString(e.detail.s)
}

// wholePatch is the path under which the server prints an object that it could not decode after patching.
const wholePatch = "patch"

var faultAfterDump = pattern(`[})] : (?: empty selector | invalid label selector | .?selector.? (?:does|not) )`)

// cutReason reports whether the text ends within a reason that can only have been about the update.
func cutReason(reason text, knownPath bool) bool {
	// In YAML or a log, more follows the cut message on the next line.
	for end := range min(len(reason.s), maxKind) + 1 {
		if end < len(reason.s) && (end == 0 || !reason.breakAt(end) || !nextKey.MatchString(reason.s[end:]) && !isQuote(reason.s[end-1]) && !strings.HasSuffix(reason.s[:end], "...")) {
			continue
		}
		said := strings.TrimRight(reason.s[:end], `."'`)
		for _, whole := range []string{"fieldisimmutable", "specisimmutable", "updatestostatefulsetspecforfieldsother", "maynotchangeonceset"} {
			if strings.HasPrefix(whole, said) && (knownPath || len(said) > len("fieldisi")) {
				return true
			}
		}
	}
	return false
}

var nextKey = pattern(`^ -? [A-Za-z]+ :`)
