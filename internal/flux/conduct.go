package flux

import (
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/remediate"
)

// Conduct returns how Flux would go about a release's next install or upgrade. retriesByDefault is as for Uninstall.
func Conduct(hr *helmv2.HelmRelease, installs, retriesByDefault bool) (c remediate.Conduct) {
	if test := hr.GetTest(); test.Enable {
		c.RunsTest = func(name string) bool {
			filters := test.GetFilters()
			picksSome := slices.ContainsFunc(filters, func(f helmv2.Filter) bool { return !f.Exclude })
			return !slices.Contains(filters, helmv2.Filter{Name: name, Exclude: true}) && (!picksSome || slices.Contains(filters, helmv2.Filter{Name: name}))
		}
	}
	if install := hr.GetInstall(); installs {
		c.DisableHooks, c.CreatesNamespace = install.DisableHooks, install.CreateNamespace && hr.Spec.TargetNamespace != ""
		return c
	}
	upgrade := hr.GetUpgrade()
	remediation := upgrade.GetRemediation()
	canUndo := remediation.GetStrategy() == helmv2.UninstallRemediationStrategy || slices.ContainsFunc(hr.Status.History, func(s *helmv2.Snapshot) bool {
		return s != nil && (s.Status == "deployed" || s.Status == "superseded")
	})
	c.DisableHooks = upgrade.DisableHooks
	c.Remediates = canUndo && upgrade.GetRetry(retriesByDefault) == nil && (remediation.MustRemediateLastFailure() || remediation.GetRetries() < 0)
	return c
}
