package message

import (
	"cmp"
	"strings"
)

// form is the kind of sentence in which a refusal is worded.
type form int

const (
	fragment  form = iota // Field errors were pasted with nothing in front.
	wrapped               // A client's words introduce an answer that we do not know.
	invalid               // The server answered 422.
	forbidden             // The server answered 403.
	denied                // A webhook denied the request.
	settled               // The sentence alone gives the cause.
)

// subject is the part of a refusal that comes before its reasons.
type subject struct {
	Refusal
	form       form
	start, end int
	created    bool // The request was a create.
	guessed    bool // The kind was guessed from a plural.
}

// maxLeadIn bounds how far in front of a subject its context is looked for.
const maxLeadIn = 700

var anchor = pattern(`is invalid | was not valid | is forbidden: | denied the request | cannot be handled as a |
	failed calling (?:admission)? webhook | Apply failed with [0-9] | Operation cannot be fulfilled on |
	[Cc]annot patch | apply failed for object | while applying object | GroupVersionKind: |
	failed to create typed patch object | dry-run failed | apply failed`)

// findSubjects returns the text's subjects in order. The first is a placeholder for the text before any real subject.
func findSubjects(t text) []subject {
	subjects := []subject{{form: fragment}}
	for _, at := range anchor.FindAllStringIndex(t.s, -1) {
		last := &subjects[len(subjects)-1]
		if at[0] < last.end {
			continue
		}
		s, ok := readSubject(t, last.end, at[0], at[1])
		if !ok {
			continue
		}
		between := t.slice(last.end, s.start)
		s.readLeadIn(between.tail(maxLeadIn))
		if last.introduces(s, between) {
			last.absorb(s)
			continue
		}
		if s.form != wrapped {
			s.adopt(lastMention(between.tail(maxLeadIn)).Refusal)
		}
		subjects = append(subjects, s)
	}
	return subjects
}

// readSubject reads the subject around the anchor t.s[from:to], going back no further than floor.
func readSubject(t text, floor, from, to int) (subject, bool) {
	s := subject{start: from, end: to, form: settled}
	before, after := t.slice(floor, from), t.from(to)
	switch words := t.s[from:to]; {
	case words == "isinvalid", words == "wasnotvalid":
		s.form = invalid
		// Without a quoted name or a field error, these words are somebody's prose and not a refusal.
		quoted := s.readObject(before)
		return s, quoted && s.Kind != "" || s.Kind != "" && startsWithFieldError(after)
	case words == "isforbidden:":
		s.form = forbidden
		// "User "x" is forbidden" and "update is forbidden:" name no resource.
		return s, s.readObject(before) && s.Kind != ""
	case words == "deniedtherequest":
		s.form = denied
		s.start -= len(webhookName.FindString(before.tail(2 * maxName).s))
	case words == "cannotbehandledasa":
		s.Cause = Undecodable
		if version := inVersion.FindString(before.tail(maxKind).s); version != "" {
			ref := kindBefore(before.head(len(before.s) - len(version)))
			s.Kind, s.start = ref.kind, from-len(version)-ref.length
		}
	case words == "failedtocreatetypedpatchobject":
		s.Cause = Undecodable
	case words == "dry-runfailed", words == "applyfailed":
		lead := t.slice(floor, to).tail(maxKind + 2*maxName)
		s = lastMention(lead)
		found := s.end == len(lead.s)
		s.start, s.end = to-len(lead.s)+s.start, to
		s.Action = Kustomize
		return s, found
	case strings.HasPrefix(words, "failedcalling"):
		s.Cause = WebhookFailed
	case strings.HasPrefix(words, "Applyfailed"):
		s.Cause = Conflict
	case strings.HasPrefix(words, "Operation"):
		s.Cause = Conflict
		if m := quotedName.FindStringIndex(after.head(3 * maxName).s); m != nil {
			s.readObject(after.head(m[1]))
			s.start = from
		}
	default:
		w, ok := readWrapper(t.from(from))
		w.start, w.end = from, from+w.end
		return w, ok
	}
	return s, true
}

var (
	webhookName = pattern(`admission webhook ["']* [^"']* ["']* $`)
	inVersion   = pattern(`in version "+ [a-z0-9]+ "+ $`)
	quotedName  = pattern(`^[a-z0-9.-]+ "[^"]+"`)
)

// readObject reads the `Kind "name"` with which the text ends, and reports whether the name was quoted.
// People also leave out the quotes, or the name.
func (s *subject) readObject(t text) (quoted bool) {
	t = t.tail(maxKind + 2*maxName)
	name, start, quoted := nameBefore(t)
	if !quoted {
		if ref := kindBefore(t); ref.kind != "" && !ref.guessed {
			name, start = "", len(t.s)
		}
	}
	ref := kindBefore(t.slice(0, start))
	if ref.kind == "The" || ref.kind == "Error" {
		ref = kindRef{}
	}
	s.Kind, s.Name, s.Custom, s.guessed = ref.kind, name, ref.custom, ref.guessed
	s.start -= len(t.s) - start + ref.length
	return quoted
}

func nameBefore(t text) (name string, start int, quoted bool) {
	end := len(t.s)
	for end > 0 && isQuote(t.s[end-1]) {
		end--
	}
	if end == len(t.s) {
		start = t.wordStart(func(c byte) bool { return isNameByte(c) || strings.IndexByte("<>*_[]{}$", c) >= 0 })
		return t.s[start:], start, false
	}
	// Two quotes are an empty name, unless a CSV file has doubled the quotes on both sides of a name.
	if len(t.s)-end == 2 && !strings.HasSuffix(t.s[:strings.LastIndexByte(t.s[:end], '"')+1], `""`) {
		return "", end, true
	}
	open := strings.LastIndexAny(t.s[:end], "\"'`")
	if open < 0 {
		return "", end, true
	}
	for start = open; start > 0 && isQuote(t.s[start-1]); {
		start--
	}
	return t.s[open+1 : end], start, true
}

// introduces reports whether the next subject continues this one's sentence.
func (s *subject) introduces(next subject, between text) bool {
	adjacent := len(between.s) <= len(":Internalerroroccurred:")
	switch {
	case next.form == wrapped:
		return false
	case s.form == denied:
		return len(between.s) <= len(":[") && next.form != settled
	case s.form != wrapped:
		return false
	case next.Name == "":
		return adjacent || !strings.Contains(between.s, "&&") && (next.Kind == "" || next.Kind == s.Kind)
	}
	return len(between.s) <= len(":") || next.Name == s.Name && (next.Kind == s.Kind || next.guessed)
}

// absorb merges the next subject into the one that introduces it. If the next names an object, its name wins.
func (s *subject) absorb(next subject) {
	if !next.guessed || s.Kind == "" {
		s.Kind = cmp.Or(next.Kind, s.Kind)
	}
	s.Name = cmp.Or(next.Name, s.Name)
	s.Custom = s.Custom || next.Custom
	s.Replaced = s.Replaced || next.Replaced
	if s.form != denied {
		s.form = next.form
	}
	s.Cause, s.end = next.Cause, next.end
}

// adopt fills in what the subject lacks from an object that was named just before it.
func (s *subject) adopt(named Refusal) {
	switch {
	case s.Kind == "" && s.Name == "":
		s.Kind, s.Namespace, s.Name, s.Custom = named.Kind, named.Namespace, named.Name, named.Custom
	case s.Name == named.Name && strings.EqualFold(s.Kind, named.Kind):
		s.Kind, s.Namespace = named.Kind, named.Namespace
	}
}
