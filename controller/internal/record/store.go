package record

import (
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Memory saves requests from one pass to the next. Losing it loses nothing.
type Memory struct {
	// sent holds the keys of the events that are known to be written.
	sent map[string]bool
	// redeliverAt is when events that have failed are tried again.
	redeliverAt time.Time
	// errorShownAt is when an error was last written into a plan's status.
	errorShownAt time.Time
	// frozen is the stored plan of the round whose token is frozenFor.
	frozen    *remediate.Plan
	frozenFor string
}

// Store opens the records of one release's plans, during one pass.
type Store struct {
	pass   *pass.Pass
	events *Events
	memory *Memory
	// installation is written into each plan that has not ended.
	installation v1alpha1.Installation
	// eventsFail is set once an event could not be written in this pass.
	eventsFail bool
}

// NewStore makes no request.
func NewStore(p *pass.Pass, events *Events, installation v1alpha1.Installation) *Store {
	return &Store{pass: p, events: events, memory: events.Memory, installation: installation}
}

// Open returns the record of a Remediation, as it was last read or saved.
func (s *Store) Open(rem *v1alpha1.Remediation) *Record {
	r := &Record{
		Remediation: rem, Stored: rem.Status.DeepCopy(), Touched: rem.Status.ObservedGeneration < rem.Generation,
		pass: s.pass, memory: s.memory, store: s,
	}
	clearError(&rem.Status)
	return r
}
