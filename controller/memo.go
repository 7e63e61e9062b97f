package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// memo spares requests for one release. Losing it loses nothing. Only that release's pass touches it.
type memo struct {
	// failure identifies the failure that plan was made for.
	failure string
	plan    *remediate.Plan
	// approvals are those that the release had then.
	approvals [2]string
	// recheckAt and backOff pace the checks of a plan that waits.
	recheckAt time.Time
	backOff   time.Duration

	// frozen is the stored plan of the Remediation frozenFor.
	frozen    *remediate.Plan
	frozenFor types.UID

	// secrets were learnt for the attempt secretsFor.
	secrets    *mask.Mask
	secretsFor string

	// approvedInGit is set if Git has last been seen to hold an approval, which an approval by hand then hides.
	approvedInGit bool

	// seenVersion is the version of another installation's plan, which was first seen at seenAt.
	seenVersion string
	seenAt      time.Time
	// errorShownAt is when an error was last written into the plan's status.
	errorShownAt time.Time

	// advised identifies the annotations and spec that were last checked.
	advised string
	// prunableAt is when backups were last found to keep an old Remediation, plus a pause.
	prunableAt time.Time
	sent       map[string]bool
	// redeliverAt is when events are tried again.
	redeliverAt time.Time
	// timers are the steps'.
	timers     map[string]time.Time
	connection *connection
	watches    map[kube.Ref]context.CancelFunc
}

func (m *memo) stopWatching() {
	for _, cancel := range m.watches {
		cancel()
	}
	m.watches = nil
}

// rest lets go of all that only a failing release needs.
func (m *memo) rest() {
	m.stopWatching()
	*m = memo{advised: m.advised, prunableAt: m.prunableAt}
}
