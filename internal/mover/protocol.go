// Package mover is the protocol between the controller and the mover program: its flags, progress, reports and requests.
//
// A mover that an older controller has started may still be running, so the JSON of these types must stay readable.
package mover

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Pass selects the work of one mover.
type Pass string

const (
	// Prepare checks that the target is empty and writable, and marks it. It reads no source.
	Prepare Pass = "prepare"
	// Warm copies and verifies while the application still writes to the source.
	Warm Pass = "warm"
	// Final makes the target equal to a source that nothing writes to, or fails.
	Final Pass = "final"
	// Standby makes a warm pass, and then the final one on a Request.
	Standby Pass = "standby"
	// Flush writes a source that nothing writes to through to its disk, before a snapshot is taken. It has no target.
	Flush Pass = "flush"
	// Inspect fails if the source holds a file. It writes nothing, and has no target.
	Inspect Pass = "inspect"
)

// Progress is printed as one line of JSON, at most once a second, whenever the mover has got further.
type Progress struct {
	// Activity is "scanning", "copying" or "verifying".
	Activity string `json:"activity"`
	// Work grows with every file and byte handled, and only then.
	Work       int64 `json:"work"`
	BytesDone  int64 `json:"bytesDone"`
	BytesTotal int64 `json:"bytesTotal"`
}

// Report is the mover's termination message, and the last line that it prints.
type Report struct {
	// Pass and ID say which work is reported. A mover of the first release gives neither.
	Pass Pass   `json:"pass,omitempty"`
	ID   string `json:"id,omitempty"`
	// Stop repeats the Stop of the Request that began the pass, if there was one.
	Stop string `json:"stop,omitempty"`
	// Error names the cause of a failure in one short line.
	Error string `json:"error,omitempty"`
	// ForeignTarget is set when the mover refused the target because it holds data that is not the copy.
	ForeignTarget bool `json:"foreignTarget,omitempty"`
	// Unaccepted is set when the mover has failed because files would lose these on the target.
	Unaccepted []Loss `json:"unaccepted,omitempty"`
	// Lacks lists the accepted losses that the target really cannot avoid.
	Lacks []Loss `json:"lacks,omitempty"`
	// Files and Bytes measure the whole source.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// CopiedFiles and CopiedBytes measure what this pass had to copy.
	CopiedFiles int64 `json:"copiedFiles"`
	CopiedBytes int64 `json:"copiedBytes"`
	// FullCompare says why every file's contents had to be compared, if they had to.
	FullCompare string `json:"fullCompare,omitempty"`
	// RoundTime is how long a warm pass took to catch up for the last time. It forecasts the last pass.
	RoundTime time.Duration `json:"roundTime,omitempty"`
	// Witness is what a Flush pass has seen of the source. Only the mover understands it.
	Witness string `json:"witness,omitempty"`
	// SELinux tells which labels the next mover needs.
	SELinux SELinux `json:"seLinux,omitzero"`
}

// ErrNoReport means that a termination message is not the expected mover's report.
var ErrNoReport = errors.New("the mover left no report")

// ReadReport decodes a termination message, provided that it reports this pass of this migration.
func ReadReport(message string, pass Pass, id string) (Report, error) {
	var report Report
	var required struct{ Files, Bytes *int64 }
	if json.Unmarshal([]byte(message), &report) != nil || json.Unmarshal([]byte(message), &required) != nil ||
		required.Files == nil || required.Bytes == nil {
		return Report{}, ErrNoReport
	}
	if report.Pass != "" && (report.Pass != pass || report.ID != id) {
		return Report{}, fmt.Errorf("%w of the %s pass of %s, but of the %s pass of %s", ErrNoReport, pass, id, report.Pass, report.ID)
	}
	return report, nil
}

// ReadProgress decodes a line of a mover's output, and reports whether it tells of progress.
func ReadProgress(line []byte) (progress Progress, ok bool) {
	ok = json.Unmarshal(line, &progress) == nil && progress.Activity != ""
	return progress, ok
}
