// Package message reads the refusals out of error text from Helm, Flux, kubectl and the tools around them.
//
// Text arrives escaped, coloured and broken at any column, so the grammar is matched with all white space taken
// out (text.go). A refusal is a subject, which names the object (subject.go), and a body of field errors or free
// words (body.go), whose wording tells whether a create would have passed (wording.go).
package message

import "strings"

// MaxSize is the most text that callers should accept, in bytes. It is over twice what etcd stores for one object.
const MaxSize = 4 << 20

// Refusal is one object that the API server, or a webhook, would not accept.
// It holds no value of a kind that may have secrets, so it is safe to print.
type Refusal struct {
	// Kind, Namespace and Name are empty where the text does not give them.
	Kind, Namespace, Name string
	// Fields are the refused paths as the server names them. If Immutable is set, they are only those that cannot be updated.
	Fields []string
	// Immutable is set when an update was refused over a value that a create would accept.
	Immutable bool

	// Cause is the sort of refusal. It is UpdateOnly exactly when Immutable is set.
	Cause Cause
	// Custom is set when the text puts the kind in a group that is not built in, as for Knative's Service.
	Custom bool
	// LikelyKind is the kind that the fields or the wording point to, where the text names none.
	LikelyKind string
	// AlsoInvalid are the paths of an Immutable refusal that a create would refuse too.
	AlsoInvalid []string
	// Changed are the paths that a claim's diff shows to differ.
	Changed []string
	// Emptied are those of Fields and Changed that the request left empty or unset.
	Emptied []string
	// Replaced is set when the request was a PUT, as from Helm's force.
	Replaced bool
	// Action is empty for an install or an upgrade, and where the text does not tell.
	Action Action
	// Hook is set when the object is a Helm hook.
	Hook bool
	// Exclusive is set when an update has fields that cannot stand together, and Taken when another object holds a value.
	Exclusive, Taken bool
	// Managers are the field managers with which an apply conflicts.
	Managers []string
	// Values are the refused values, where they are short and public.
	Values []Value
}

// Value is a field's refused value, and the one before it if the text has that.
type Value struct{ Field, Old, New string }

// Cause is the sort of a refusal.
type Cause string

// These are the causes of a refusal. Only UpdateOnly is cured by creating the object again.
const (
	UpdateOnly    Cause = "update-only"
	Invalid       Cause = "invalid"
	Undecodable   Cause = "undecodable"
	Unauthorized  Cause = "unauthorized"
	OverQuota     Cause = "over-quota"
	Denied        Cause = "denied"
	WebhookFailed Cause = "webhook-failed"
	Conflict      Cause = "conflict"
	Terminating   Cause = "terminating"
	Unknown       Cause = "unknown"
)

// Parse returns every object that the text says was refused, each once, in order. It takes linear time.
func Parse(text string) []Refusal {
	t := clean(text)
	subjects := findSubjects(t)
	readActions(t, subjects)
	var found collection
	for i, s := range subjects {
		end := len(t.s)
		if i+1 < len(subjects) {
			end = max(s.end, subjects[i+1].start)
		}
		// Helm's record is no object of the chart. Stalls reports one that is too large.
		if r, ok := readBody(s, t.slice(s.end, end)); ok && (r.Cause != Invalid || !strings.HasPrefix(r.Name, "sh.helm.release.v1.")) {
			found.add(r)
		}
	}
	return found.list()
}

// fluxMessageLimit is the length to which Flux trims a condition's message, the closing dots included.
const fluxMessageLimit = 32768

// CutShort reports whether Flux truncated a condition's message, which may then have lost some refusals.
func CutShort(text string) bool {
	// A character split by the cut grows when it is stored as JSON, so the message can be a little longer.
	return len(text) >= fluxMessageLimit && strings.HasSuffix(text, "...")
}
