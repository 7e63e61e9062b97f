// Package mover copies one volume to another and verifies the copy. It runs in the mover's pod, on Linux only.
// This file is what the controller needs to know of it.
package mover

// Pass selects the work of one mover.
type Pass string

const (
	// Prepare checks that the target is empty and writable, and marks it. It reads no source.
	Prepare Pass = "prepare"
	// Warm copies and verifies while the application still writes to the source.
	Warm Pass = "warm"
	// Final makes the target equal to a source that nothing writes to, or fails.
	Final Pass = "final"
)

// Where the mover's pod mounts the volumes.
const (
	SourceDir = "/source"
	TargetDir = "/target"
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
	// Error names the cause of a failure in one short line.
	Error string `json:"error,omitempty"`
	// ForeignTarget is set when the mover refused the target because it holds data that is not the copy.
	ForeignTarget bool `json:"foreignTarget,omitempty"`
	// Files and Bytes measure the whole source.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// CopiedFiles and CopiedBytes measure what this pass had to copy.
	CopiedFiles int64 `json:"copiedFiles"`
	CopiedBytes int64 `json:"copiedBytes"`
	// FullCompare says why every file's contents had to be compared, if they had to.
	FullCompare string `json:"fullCompare,omitempty"`
}
