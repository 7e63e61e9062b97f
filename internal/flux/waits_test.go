package flux

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
)

func TestWhatAFailedWaitLists(t *testing.T) {
	child := UnitRef{"HelmRelease", "apps", "harbor"}
	for failure, want := range map[string][]UnitRef{
		"failed early due to stalled resources: [HelmRelease/apps/harbor status: 'Failed']":                     {child},
		"timeout waiting for: [HelmRelease/apps/harbor status: 'InProgress', Namespace/new status: 'NotFound']": {child, {"Namespace", "", "new"}},
		"timeout waiting for: [HelmRelease/apps/harbor status: 'Unknown': forbidden]":                           nil,
		"timeout waiting for: [HelmRelease/apps/harbor status: 'InProgress', Kustomi...":                        nil,
		"post-upgrade hooks failed: timeout waiting for: [HelmRelease/apps/harbor status: 'InProgress']":        nil,
	} {
		hr := &helmv2.HelmRelease{}
		conditions.MarkFalse(hr, helmv2.ReleasedCondition, helmv2.UpgradeFailedReason, "Helm upgrade failed for release apps/units with chart units@1.0.0: %s", failure)
		NewWithT(t).Expect(UnreadyObjects(hr)).To(Equal(want), failure)
	}
}
