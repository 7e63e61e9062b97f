package release

import (
	"strings"
	"time"
)

// Newest returns the target of the newest install or upgrade, whatever became of it.
func (h *History) Newest() (*Target, error) {
	for _, r := range h.records {
		rev, err := r.read()
		if err != nil {
			return nil, err
		}
		if !strings.HasPrefix(rev.Info.Description, "Rollback ") {
			return h.targetOf(r, rev)
		}
	}
	return nil, UnusableError("Helm's storage holds no install or upgrade of " + h.ref.Name)
}

// Underway returns the target of the upgrade that Helm is working on, with the history that this upgrade has started from.
func (h *History) Underway() (*Target, error) {
	if len(h.records) > 1 && h.records[0].status() == "pending-upgrade" {
		rev, err := h.records[0].read()
		if err != nil {
			return nil, err
		}
		if before := *h; rev.Chart.Metadata.Version == h.ref.ChartVersion {
			before.records = h.records[1:]
			return before.targetOf(h.records[0], rev)
		}
	}
	return nil, UnusableError("Helm's storage holds no upgrade of " + h.ref.Name + " that is under way")
}

func (h *History) targetOf(r *record, rev *revision) (*Target, error) {
	wanted, err := h.parse(rev.Manifest)
	if err != nil {
		return nil, err
	}
	target, err := h.target(wanted)
	if err != nil {
		return nil, err
	}
	// A record without a valid time counts as old.
	started, _ := time.Parse(time.RFC3339Nano, rev.Info.LastDeployed)
	target.Description, target.Hooks, target.source = rev.Info.Description, rev.Hooks, r
	target.Attempt = Attempt{Revision: r.version, Started: started, Pending: strings.HasPrefix(r.status(), "pending")}
	return target, nil
}

// Attempt is the stored revision that a target comes from.
type Attempt struct {
	Revision int
	Started  time.Time
	// Pending is set while Helm works on the revision, and stays set if its program is ended.
	Pending bool
}

// StoredSize returns how many bytes the Secret of the newest revision holds.
func (h *History) StoredSize() int {
	if len(h.records) == 0 {
		return 0
	}
	return len(h.records[0].secret.Data["release"])
}
