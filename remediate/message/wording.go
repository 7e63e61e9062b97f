package message

import (
	"regexp"
	"strings"
)

// maxReason bounds how much of a detail is taken for its reason.
const maxReason = 300

const (
	negation = `(?: can ?not | can't | may not | must not | should not | shouldn't | could not | (?:is|are) not
		(?:allowed|permitted|supported|possible) to | not allowed to | (?:forbidden|unable) to )`
	changed = `(?: changed | updated | modified | mutated | altered | edited | unset | cleared | removed | added | renamed |
		decreased | decremented | reduced | lowered | shrunk | downgraded | resized | switched | transitioned )`
	change = `(?: change | update | modify | mutate | alter | unset | add or remove | decrease | reduce | shrink | downgrade |
		resize | switch )`
	changing = `(?: updates? | updating | changes? | changing | modifications? | modifying | mutation | shrinking |
		decreas(?:e|ing) | downgrad(?:e|ing) | resiz(?:e|ing) )`
	ruledOut = `(?: forbidden | prohibited | disallowed | unsupported | not (?:allowed|permitted|supported) )`
)

// updateOnly matches the ways in which validation speaks of a change, rather than of a value.
// Kubernetes' own code, CEL transition rules and webhooks all draw on them.
var updateOnly = pattern(`(?i)` + strings.Join([]string{
	`(?:is|are|it's) (?:an?)? immutable`,
	`immutable (?: field | propert | attribute | param | value | spec | after | once | when | : | $ )`,
	negation + `be` + changed,
	negation + change,
	changing + `[^;]{0,120}?` + ruledOut,
	`updates to [a-z]+ spec for fields other`,
	`(?:once|after) (?:it is|it's|it has been|being)? (?:set|created|creation)`,
	`only be (?:set|specified) (?:once | (?:at|on|during) creat)`,
	`only be (?:increased|changed|updated|modified|expanded)`,
	`only (?:additions|deletions?) (?:to|is|are)`,
	`(?:than|equal to|match) (?:the)? (?:previous|old value|status\.capacity)`,
	`(?:must|should) (?:remain|stay|be) unchanged`,
	`failed rule: .{0,80}? oldSelf`,
	`only dynamically provisioned pvc`,
	`must (?:appear|remain) in spec\.versions | missing from spec\.versions`,
}, "|"))

// notAboutValues matches refusals that mention a change and yet have another cause.
var notAboutValues = pattern(`(?i) cannot [a-z]+ resource " | user ["'][^"']*["'] (?:cannot|is not) |
	has been modified | is being (?:deleted|terminated) | in progress | try again`)

// ofTheValue matches the common ways of faulting a value in itself.
var ofTheValue = pattern(`must (?:be|have|match|consist|specify|contain|start) | does not match | may not (?:specify|have) |
	may not be (?:used|specified|set|empty) | already allocated | cannot be both | supported values | should (?:be|match)`)

// reasonOf returns as much of a detail as can be its reason.
func reasonOf(detail text) text {
	detail = detail.head(maxReason)
	if end := strings.Index(detail.s, "&&"); end >= 0 {
		detail = detail.head(end)
	}
	return detail
}

// findUpdateOnly returns where a reason says that the change is at fault, or -1.
func findUpdateOnly(reason text) int {
	at := updateOnly.FindStringIndex(reason.s)
	if at == nil || notAboutValues.MatchString(reason.head(at[1]+len(`resource"`)).s) {
		return -1
	}
	// If a line has already faulted the value, the next is likely someone's comment or another log entry.
	if other := ofTheValue.FindStringIndex(reason.s[:at[0]]); other != nil {
		for i := other[1]; i <= at[0]; i++ {
			if reason.breakAt(i) {
				return -1
			}
		}
	}
	return at[0]
}

var (
	// The server defaults rollingUpdate on create, and a patch to the strategy's type leaves it behind.
	leftoverStrategy = pattern(`^spec\. (?:strategy|updateStrategy) \.rollingUpdate $`)
	otherStrategy    = pattern(`^(?: may not be specified | only allowed for )`)
	// These are the server's to set, and a mismatch means that the client's copy is stale.
	serverOwned = pattern(`^metadata\. (?:uid|resourceVersion|generation|creationTimestamp|deletion)`)
	// saysImmutable is the one reason that is trusted anywhere in a value that has no clear end.
	saysImmutable = pattern(`field is immutable | cannot change roleRef | may not change once set`)
)

// dumpedWhole has the paths whose whole value is printed only to say that it is immutable, or nearly so.
// Their dumps are long, so pastes and log limits often end before the reason.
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
	if e.typ != typeInvalid && e.typ != typeForbidden || serverOwned.MatchString(e.path) {
		return false
	}
	reason := reasonOf(e.detail)
	if leftoverStrategy.MatchString(e.path) && otherStrategy.MatchString(reason.s) {
		return !s.created
	}
	paths, known := dumpedWhole[s.Kind]
	known = known && paths.MatchString(e.path)
	if !e.unclosed {
		return findUpdateOnly(reason) >= 0 || cutReason(reason.s, known)
	}
	if saysImmutable.MatchString(e.detail.s) {
		return true
	}
	// Newer servers leave the value out of some errors.
	if dumped := dumpedValue.MatchString(reason.s); !dumped && findUpdateOnly(reason) >= 0 {
		return true
	}
	return known && !faultAfterDump.MatchString(e.detail.s)
}

var faultAfterDump = pattern(`[})] : (?: empty selector | invalid label selector | .?selector.? (?:does|not) )`)

// cutReason reports whether the text ends within a reason that can only have been about the update.
func cutReason(reason string, knownPath bool) bool {
	reason = strings.TrimRight(reason, `."'`)
	for _, whole := range []string{"fieldisimmutable", "specisimmutable", "updatestostatefulsetspecforfieldsother"} {
		if strings.HasPrefix(whole, reason) && (knownPath || len(reason) > len("fieldisi")) {
			return true
		}
	}
	return false
}

// causeOf sorts a refusal that is not about the update.
func causeOf(s subject, body text) Cause {
	reason := reasonOf(body).s
	switch {
	case s.form == denied:
		return Denied
	case s.form == forbidden && lacksRights.MatchString(reason):
		return Unauthorized
	case s.form == forbidden && strings.Contains(reason, "quota"):
		return OverQuota
	case s.form == forbidden, strings.Contains(reason, "ValidatingAdmissionPolicy"):
		return Denied
	case s.form == invalid, len(s.Fields) > 0:
		return Invalid
	}
	return Unknown
}

var lacksRights = pattern(`^ (?:[Uu]ser | attempt to grant)`)

// kindHints are the fields and words that only one kind's validation uses.
var kindHints = []struct {
	kind  string
	words *regexp.Regexp
}{
	{"Service", pattern(`spec\. (?:clusterIP|ipFamilies|loadBalancerClass|healthCheckNodePort)`)},
	{"StatefulSet", pattern(`updates to statefulset`)},
	{"PersistentVolumeClaim", pattern(`for bound claims | provisioned pvc | spec\.resources\.requests\.storage`)},
	{"Pod", pattern(`pod updates may not`)},
	{"Deployment", pattern(`spec\.strategy\.rollingUpdate`)},
}

func likelyKind(body text) string {
	for _, hint := range kindHints {
		if hint.words.MatchString(body.s) {
			return hint.kind
		}
	}
	return ""
}
