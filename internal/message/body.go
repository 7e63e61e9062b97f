package message

import "strings"

// readBody reads the reasons that follow a subject, and reports whether the two make a refusal.
func readBody(s subject, body text) (Refusal, bool) {
	if s.form == settled {
		if s.Cause == Conflict {
			s.Managers = managersIn(body)
		}
		return s.Refusal, true
	}
	var others []string
	errs := fieldErrors(body)
	for _, e := range errs {
		if !e.refusesUpdate(s) {
			others = addPaths(others, e.path)
			s.Exclusive = s.Exclusive || !s.created && e.excludesAnother()
			s.Taken = s.Taken || saysTaken.MatchString(reasonOf(e.detail).s)
			continue
		}
		s.addValue(e)
		s.Immutable, s.Fields = true, addPaths(s.Fields, e.path)
		if e.typ == typeInvalid && !e.unclosed && e.emptied() {
			s.Emptied = addPaths(s.Emptied, e.path)
		}
	}
	if !s.Immutable && len(others) == 0 {
		s.readFreeWords(body)
		s.Taken = !s.Immutable && s.form != fragment && saysTaken.MatchString(reasonOf(body).s)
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

// serverPhrase matches phrases that only the API server uses, and that can therefore be trusted without a subject before them.
var serverPhrase = pattern(`only dynamically provisioned pvc can be resized | updates to statefulset spec for fields other than |
	spec is immutable after creation except | pod updates may not change fields other than |
	(?: [})\]"] | spec\.[\w.]+ ) : (field is immutable)`)

// readFreeWords reads an answer that has no field errors, such as admission plugins and most webhooks give.
func (s *subject) readFreeWords(body text) {
	reason, at := reasonOf(body), -1
	switch {
	case s.form == denied, s.form == invalid, s.form == forbidden && strings.HasPrefix(body.s, admissionPolicy):
		at = findUpdateOnly(reason)
	case s.form == fragment:
		reason = body
	}
	if m := serverPhrase.FindStringSubmatchIndex(reason.s); at < 0 && m != nil {
		at = max(m[0], m[2])
	}
	s.Immutable = at >= 0 && !s.created
	if s.Immutable {
		s.Fields = addPaths(nil, pathNear(reason, at))
	}
}

const admissionPolicy = "ValidatingAdmissionPolicy"

// pathAfter matches the path in "cannot change spec.size" and in "may not change these fields: spec.size".
var pathAfter = pattern(`^ [a-zA-Z()]{0,40}? [:"'\[]* (spec\.[\w.]*\w)`)

// pathNear returns the field path that a free text names just before or after a position.
func pathNear(t text, at int) string {
	before := t.head(at)
	before = before.head(len(strings.TrimRight(strings.TrimSuffix(before.s, "field"), ".:\"'`")))
	if path := pathBefore(before); pathRoot.MatchString(path) && strings.Contains(path, ".") {
		return path
	}
	after := t.from(at).head(maxPath)
	m := pathAfter.FindStringSubmatchIndex(after.s)
	if m == nil {
		return ""
	}
	end := m[2] + 1
	for end < m[3] && !after.spaceAt(end) {
		end++
	}
	return after.s[m[2]:end]
}

var secretPath = pattern(`^(?: type | immutable | (?:data|stringData|binaryData) (?:\[[\w.-]*\])? | metadata\.\w+ )$`)

// secretPaths drops the paths that are not fields of a Secret, since they may be pieces of a value.
func secretPaths(paths []string) (kept []string) {
	for _, path := range paths {
		if secretPath.MatchString(path) {
			kept = append(kept, path)
		}
	}
	return kept
}
