package flux

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	. "github.com/onsi/gomega"
)

func TestWhenAFailedRetryUninstalls(t *testing.T) {
	g, hr := NewWithT(t), &helmv2.HelmRelease{}
	hr.Spec.Install = &helmv2.Install{Remediation: &helmv2.InstallRemediation{Retries: 3}}
	conditions.MarkFalse(hr, helmv2.ReleasedCondition, helmv2.InstallFailedReason, "failed")
	g.Expect(Uninstall(hr, false)).To(And(HaveField("AfterUpgrade", ""), HaveField("AfterInstall", Not(BeEmpty()))))

	hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}}
	hr.Status.LastAttemptedReleaseAction = helmv2.ReleaseActionUpgrade
	g.Expect(Uninstall(hr, false).AfterUpgrade).NotTo(BeEmpty())
	g.Expect(Uninstall(hr, true)).To(BeZero())
	g.Expect(ShowsRetriesByDefault(hr)).To(BeFalse())
	conditions.MarkReconciling(hr, meta.ProgressingWithRetryReason, "retrying after 5m0s")
	g.Expect(ShowsRetriesByDefault(hr)).To(BeTrue())

	hr.Spec.Upgrade.Strategy = &helmv2.UpgradeStrategy{Name: string(helmv2.ActionStrategyRemediateOnFailure)}
	g.Expect(Uninstall(hr, true).AfterUpgrade).NotTo(BeEmpty())
}
