package message

import (
	"slices"
	"strings"
)

// maxReason bounds how much of a detail is taken for its reason.
const maxReason = 300

const (
	negation = `(?: can ?not | can't | may not | must not | should not | shouldn't |
		not (?:allowed|permitted|supported|possible) to | forbidden to )`
	changed = `(?: changed | updated | modified | mutated | altered | edited | unset | cleared | removed | added | renamed |
		decreased | decremented | reduced | lowered | shrunk | downgraded | resized | switched | transitioned )`
	change = `(?: change | update | modify | mutate | alter | unset | add or remove | decrease | reduce | shrink | downgrade |
		resize | switch )`
	changing = `( updates? | updating | changes? | changing | modifications? | modifying | mutation | shrinking |
		decreas(?:e|ing) | downgrad(?:e|ing) | resiz(?:e|ing) )`
	ruledOut = `(?: forbidden | prohibited | disallowed | unsupported | not (?:allowed|permitted|supported) )`
)

// updateOnly matches the ways in which validation speaks of a change, rather than of a value.
// Kubernetes' own code, CEL transition rules and webhooks all draw on them.
var updateOnly = pattern(`(?i)` + strings.Join([]string{
	`(?:is|are|it's) (?:an?|currently)? immutable`,
	`immutable (?: field | propert | attribute | param | value | spec | after | once | when | : | [.\]"]* $ )`,
	negation + `be` + changed,
	negation + change + `| cannot make changes`,
	changing + `[^;:]{0,120}?` + ruledOut,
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

// ofTheValue matches the common ways of saying that a value is invalid in itself.
var ofTheValue = pattern(`must (?:be|have|match|consist|specify|contain|start) | does not match | may not (?:specify|have) |
	may not be (?:used|specified|set|empty) | already allocated | cannot be both | supported values | should (?:be|match)`)

// nextEntry matches what ends a reason: Helm's separator, or the next key of a structured log.
var nextEntry = pattern(`&& | " (?: ,"[\w.-]+": | \} | [\w.-]+= )`)

// reasonOf returns the start of an error's detail, up to where its reason must have ended.
func reasonOf(detail text) text {
	detail = detail.head(maxReason)
	if end := nextEntry.FindStringIndex(detail.s); end != nil {
		detail = detail.head(end[0])
	}
	return detail
}

// findUpdateOnly returns where a reason says that the change is at fault, or -1.
func findUpdateOnly(reason text) int {
	matches := updateOnly.FindAllStringSubmatchIndex(reason.s, -1)
	// The expression's only group must be a whole word, unlike the "update" in rollingUpdate.
	first := slices.IndexFunc(matches, func(m []int) bool { return m[2] < 0 || reason.edgeAt(m[2]) && reason.edgeAt(m[3]) })
	if first < 0 {
		return -1
	}
	at := matches[first]
	if notAboutValues.MatchString(reason.head(at[1] + maxKind).s) {
		return -1
	}
	// If an earlier line has already called the value invalid, this one is probably a comment or another log entry.
	if other := ofTheValue.FindStringIndex(reason.s[:at[0]]); other != nil {
		for i := other[1]; i <= at[0]; i++ {
			if reason.breakAt(i) {
				return -1
			}
		}
	}
	return at[0]
}
