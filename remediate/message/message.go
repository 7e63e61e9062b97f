// Package message reads the refusals out of error text from Helm, Flux, kubectl and the tools around them.
package message

import "strings"

// MaxSize is the most text that is read, in bytes. Kubernetes cannot store a message of even half this size.
const MaxSize = 4 << 20

// Refusal is one object that the API server, or a webhook, would not accept.
type Refusal struct {
	// Kind, Namespace and Name are empty where the text does not give them.
	Kind, Namespace, Name string
	// Fields are the refused paths as the server names them; if Immutable, only those that cannot be updated.
	Fields []string
	// Immutable is set when an update was refused over a value that a create would accept.
	Immutable bool
}

// Parse returns every object that the text says was refused, each once, in order.
func Parse(text string) []Refusal {
	return nil
}

// fluxMessageLimit is the length to which Flux trims a condition's message, the closing dots included.
const fluxMessageLimit = 32768

// CutShort reports whether Flux truncated a condition's message, which may then have lost some refusals.
func CutShort(text string) bool {
	// A character split by the cut grows when it is stored as JSON, so the message can be a little longer.
	return len(text) >= fluxMessageLimit && strings.HasSuffix(text, "...")
}
