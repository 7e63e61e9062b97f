package terms

import (
	"fmt"
	"regexp"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Downtime is a limit on a stop, as a user has written it. It is empty if there is none.
type Downtime string

// MinDowntime is the shortest limit that leaves time both for a stop and for going back.
const MinDowntime = 5 * time.Second

// spaced matches the spaces around a unit. A space between two digits stays, and so is refused.
var spaced = regexp.MustCompile(`\s*([a-z])\s*`)

// Limit returns the limit, or zero if there is none. A limit that is not understood must not pass for none.
func (d Downtime) Limit() (time.Duration, error) {
	if d == "" {
		return 0, nil
	}
	limit, err := time.ParseDuration(spaced.ReplaceAllString(string(d), "$1"))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%q in %s is not a duration: write it as in 30s or 5m", kube.Shorten(string(d), 100), v1alpha1.MaxDowntimeAnnotation)
	case limit < MinDowntime:
		return 0, fmt.Errorf("%s in %s is too short for any stop: set at least %s", limit, v1alpha1.MaxDowntimeAnnotation, MinDowntime)
	}
	return limit, nil
}
