package step

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Notes are what steps write down for each other, and for a controller that comes after a crash.
// Each is a struct, stored as JSON in the Remediation.
type Notes struct {
	stored map[string]string
	bound  map[string]any
	err    error
}

// NewNotes opens the stored notes, of which there may be none.
func NewNotes(stored map[string]string) *Notes {
	return &Notes{stored: stored, bound: map[string]any{}}
}

// Note returns the note under a key. Changes to it are stored with the next save.
func Note[T any](n *Notes, key string) *T {
	if note, ok := n.bound[key].(*T); ok {
		return note
	}
	note := new(T)
	if text, ok := n.stored[key]; ok && json.Unmarshal([]byte(text), note) != nil {
		n.err = errors.Join(n.err, fmt.Errorf("the note %s is damaged", key))
	}
	n.bound[key] = note
	return note
}

// Err returns an error if a note could not be read. No step may run in that case.
func (n *Notes) Err() error { return n.err }

// Store writes the notes into a run, and removes those that are empty.
func (n *Notes) Store(run *v1alpha1.Run) {
	for key, note := range n.bound {
		// Encoding a plain struct cannot fail.
		text, _ := json.Marshal(note)
		switch {
		case string(text) == "{}":
			delete(run.Notes, key)
		case run.Notes == nil:
			run.Notes = map[string]string{key: string(text)}
		default:
			run.Notes[key] = string(text)
		}
	}
}
