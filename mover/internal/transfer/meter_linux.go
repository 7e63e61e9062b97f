package transfer

import (
	"sync/atomic"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

type activity int32

const (
	scanning activity = iota
	copying
	verifying
)

// meter counts what the mover's goroutines get done.
type meter struct {
	activity atomic.Int32
	work     atomic.Int64
	// expected is the size of a first copy, known before the scan has queued all of it.
	expected, queued, done atomic.Int64
}

func (m *meter) add(a activity, work int64) {
	m.activity.Store(int32(a))
	m.work.Add(work)
}

func (m *meter) read() protocol.Progress {
	done := m.done.Load()
	return protocol.Progress{
		Activity:   [...]string{"scanning", "copying", "verifying"}[m.activity.Load()],
		Work:       m.work.Load(),
		BytesDone:  done,
		BytesTotal: max(m.expected.Load(), m.queued.Load(), done),
	}
}
