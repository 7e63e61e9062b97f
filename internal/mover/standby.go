package mover

import (
	"encoding/json"
	"time"
)

// State is how far a Standby mover has got.
type State string

// The states, in order.
const (
	CatchingUp State = "catching up"
	Waiting    State = "waiting"
	Finishing  State = "finishing"
	Finished   State = "finished"
)

// Request is one line of a Standby mover's input.
type Request struct {
	// ID is the migration's. A mover ignores any other.
	ID string `json:"id"`
	// Number comes back in the Reply.
	Number uint64 `json:"number"`
	// Stop names a stop in which nothing can write to the source, and asks a Waiting mover for its last pass.
	Stop string `json:"stop,omitempty"`
	// Hold is how long the reply may wait for that pass to end.
	Hold time.Duration `json:"hold,omitempty"`
}

// Reply is one line of its output.
type Reply struct {
	To       uint64   `json:"to"`
	State    State    `json:"state"`
	Progress Progress `json:"progress"`
	// Report is that of the last pass.
	Report *Report `json:"report,omitempty"`
}

// ReadReply decodes a line of a mover's output, and reports whether it answers the request.
func (r Request) ReadReply(line []byte) (reply Reply, ok bool) {
	ok = json.Unmarshal(line, &reply) == nil && reply.State != "" && reply.To == r.Number
	return reply, ok
}
