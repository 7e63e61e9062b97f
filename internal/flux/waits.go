package flux

import (
	"regexp"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
)

// These patterns parse the error of a Helm wait that has failed, which lists the objects that were not ready. Older
// wordings do not matter, because helm-controller did not wait for custom resources before 1.5.
var (
	failedWait = regexp.MustCompile(`^Helm (?:install|upgrade) failed for release \S+ with chart \S+: ` +
		`(?:failed early due to stalled resources|timeout waiting for): \[(.*)\]$`)
	notReady = regexp.MustCompile(`^(\w+)/(?:([^/ ]+)/)?(\S+) status: '\w+'$`)
)

// UnreadyObjects returns the objects that were not ready at the end of the release's last attempt.
// It returns none if that attempt failed for another reason, or if the message is truncated.
func UnreadyObjects(hr *helmv2.HelmRelease) (refs []UnitRef) {
	list := failedWait.FindStringSubmatch(strings.TrimSpace(Failure(hr)))
	if list == nil {
		return nil
	}
	for item := range strings.SplitSeq(list[1], ", ") {
		m := notReady.FindStringSubmatch(item)
		if m == nil {
			return nil
		}
		refs = append(refs, UnitRef{m[1], m[2], m[3]})
	}
	return refs
}
