package message

import (
	"regexp"
	"slices"
	"strings"
)

// causeOf classifies a refusal that a create would have met too.
func causeOf(s subject, body text) Cause {
	reason := reasonOf(body).s
	switch {
	case beingDeleted.MatchString(reason):
		return Terminating
	case s.form == denied:
		return Denied
	case s.form == forbidden && lacksRights.MatchString(reason):
		return Unauthorized
	case s.form == forbidden && strings.Contains(reason, "quota"):
		return OverQuota
	case s.form == forbidden, strings.Contains(reason, admissionPolicy):
		return Denied
	case slices.Contains(s.Fields, wholePatch):
		return Undecodable
	case len(s.Fields) > 0:
		return Invalid
	}
	return Unknown
}

var (
	lacksRights = pattern(`^ (?:[Uu]ser | attempt to grant)`)
	// beingDeleted matches what the server says of an object, of its namespace, and of its kind's definition.
	beingDeleted = pattern(`object is being deleted | because it is being terminated | custom resource definition is terminating`)
)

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
