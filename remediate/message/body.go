package message

import "strings"

// readBody reads the reasons that follow a subject, and reports whether the two make a refusal.
func readBody(s subject, body text) (Refusal, bool) {
	if s.form == settled {
		return s.Refusal, true
	}
	var others []string
	errs := fieldErrors(body)
	for _, e := range errs {
		if !e.refusesUpdate(s) {
			others = addPaths(others, e.path)
			continue
		}
		s.Immutable, s.Fields = true, addPaths(s.Fields, e.path)
		if e.typ == typeInvalid && !e.unclosed && e.emptied() {
			s.Emptied = addPaths(s.Emptied, e.path)
		}
	}
	if !s.Immutable && len(others) == 0 {
		s.readFreeWords(body)
	}
	if s.Kind == "" {
		s.LikelyKind = likelyKind(body)
	}
	if s.Kind == "Secret" {
		s.Fields, others = secretPaths(s.Fields), secretPaths(others)
	}
	if !s.Immutable {
		s.Fields = others
		s.Cause = causeOf(s, body)
		return s.Refusal, s.form != fragment || len(others) > 0
	}
	s.Cause, s.AlsoInvalid = UpdateOnly, without(others, s.Fields)
	if s.Kind == "PersistentVolumeClaim" || s.LikelyKind == "PersistentVolumeClaim" {
		s.readClaimDiff(body)
	}
	return s.Refusal, true
}

// serverPhrase is what only the server says, and so can be trusted with no subject in front.
var serverPhrase = pattern(`only dynamically provisioned pvc can be resized | updates to statefulset spec for fields other than |
	spec is immutable after creation except | pod updates may not change fields other than`)

// readFreeWords judges an answer that has no field errors, as admission plugins and most webhooks give.
func (s *subject) readFreeWords(body text) {
	if s.form == fragment {
		s.Immutable = serverPhrase.MatchString(body.s)
		return
	}
	reason := reasonOf(body)
	at := findUpdateOnly(reason)
	if s.Immutable = at >= 0 && !s.created; !s.Immutable {
		return
	}
	before := reason.head(at)
	before = before.head(len(strings.TrimRight(strings.TrimSuffix(before.s, "field"), ":\"'`")))
	if path := pathBefore(before); pathRoot.MatchString(path) && strings.Contains(path, ".") {
		s.Fields = []string{path}
	}
}

var secretPath = pattern(`^(?: type | immutable | (?:data|stringData|binaryData) (?:\[[\w.-]*\])? | metadata\.\w+ )$`)

// secretPaths drops whatever a Secret has no field for, since it may be a piece of a value.
func secretPaths(paths []string) (kept []string) {
	for _, path := range paths {
		if secretPath.MatchString(path) {
			kept = append(kept, path)
		}
	}
	return kept
}
