package check_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/standin"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// withOwnFlags is helmRelease for the helm-controller of SetFlags.
func (s *site) withOwnFlags() string {
	return strings.Replace(helmRelease(""), "metadata: {", "metadata: {labels: {"+standin.FlagsLabel+": "+s.Name+"}, ", 1)
}

func TestFlagsOfHelmControllerAreFollowed(t *testing.T) {
	s := installed(t, remedytest.Service(""), apitest.OwnFlags)
	headless := remedytest.Service(remedytest.Headless)
	s.SetFlags("--default-service-account=tenant")
	tenant := "system:serviceaccount:" + s.Name + ":tenant"
	s.Expect(s.check(s.withOwnFlags(), s.chart(headless)).Out).To(ContainSubstring(tenant))
	s.Expect(s.check(s.withOwnFlags(), s.chart(headless), "--default-service-account=").Out).To(ContainSubstring("recreate-service"))

	s.release.FailUpgrade(headless)
	s.Expect(s.run("", "plan", "app").Out).To(ContainSubstring(tenant))
	s.Expect(s.run("", "plan", "app", "--default-service-account=")).To(exits(0, "recreate-service"))
}

func TestFlagsRefuseASourceInAnotherNamespace(t *testing.T) {
	s := installed(t, remedytest.Service(""), apitest.OwnFlags)
	input := strings.Replace(s.withOwnFlags(), "kind: HelmChart,", "kind: OCIRepository, namespace: other,", 1)
	s.SetFlags()
	s.Expect(s.check(input, s.chart(remedytest.Service("")))).To(exits(0))
	s.SetFlags("--no-cross-namespace-refs")
	s.Expect(s.check(s.withOwnFlags(), s.chart(remedytest.Service("")))).To(exits(0))
	r := s.check(input, s.chart(remedytest.Service("")))
	s.Expect(r).To(And(Not(exits(0)), HaveField("Out", ContainSubstring("--no-cross-namespace-refs"))))
}
