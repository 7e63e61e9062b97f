package message

import "strings"

var (
	// These are the ways in which validation speaks of two fields at once.
	saysExclusive = pattern(`(?i) may not (?:be specified|specify|have) (?: when | more than ) | cannot be both | mutually exclusive |
		(?:only|exactly|at most) one of | may only be (?:used|specified|set) (?:when|with|for) | must be unique | must be less than or equal to [a-z./-]+ limit`)
	saysTaken   = pattern(`already allocated | already defined in ingress | already marked as default`)
	conflicting = pattern(`conflicts? with "+ ([\w./:-]{1,128}) "`)
)

func (e *fieldError) excludesAnother() bool {
	return e.typ == "Duplicatevalue" || saysExclusive.MatchString(reasonOf(e.detail).s) ||
		e.typ == "Requiredvalue" && strings.HasPrefix(e.path, "spec.ports[") && strings.HasSuffix(e.path, "].name")
}

func managersIn(body text) (managers []string) {
	for _, m := range conflicting.FindAllStringSubmatch(body.head(maxLeadIn*4).s, maxPaths) {
		managers = addPaths(managers, m[1])
	}
	return managers
}
