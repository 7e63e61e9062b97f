package mover

import (
	"encoding/json"
	"time"
)

// State is how far a Standby mover has got.
type State string

// A Standby mover goes through these states in order.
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
	// Stop asks a Waiting mover for its last pass. It identifies a stop of the application, in which nothing writes to the
	// source.
	Stop string `json:"stop,omitempty"`
	// Wait is how long the mover may delay its reply for the last pass to end.
	Wait time.Duration `json:"hold,omitempty"`
}

// Reply is the line of output with which a Standby mover answers a Request.
type Reply struct {
	To       uint64   `json:"to"`
	State    State    `json:"state"`
	Progress Progress `json:"progress"`
	// RoundTime is as in a Report. It is set once the mover is Waiting.
	RoundTime time.Duration `json:"roundTime,omitempty"`
	// Report is set once the last pass has ended.
	Report *Report `json:"report,omitempty"`
}

// ReadReply decodes a line of a mover's output, and reports whether it answers the request.
func (r Request) ReadReply(line []byte) (reply Reply, ok bool) {
	ok = json.Unmarshal(line, &reply) == nil && reply.State != "" && reply.To == r.Number
	return reply, ok
}
