package claim_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// The policy stands in for one that lets our identity do what the Job controller may not. The Job controller is the real one.
func TestRootThatOnlyWeAreAllowed(t *testing.T) {
	t.Parallel()
	const refusal = "!request.dryRun && has(object.spec.securityContext.runAsUser) && object.spec.securityContext.runAsUser == 0"
	for user, container := range map[string]string{"a user": wholly + ", securityContext: {runAsUser: 999}", "no user": wholly} {
		t.Run(user, func(t *testing.T) {
			m := migration{Run: remedytest.Installed(t, exclusive+webWith(container))}
			m.original = m.claim()
			m.NS.RefuseToCreate("pods", refusal)
			m.Plan(shared + webWith(container))
			if container == wholly {
				m.Expect(m.Play()).To(BeEmpty())
				m.expectNoStop("the Job controller may not create the mover's pod", "the test's policy says no")
				return
			}
			finish := m.NS.Pause(apitest.Exit, apitest.Movers)
			m.Expect(m.runningMover().Spec.SecurityContext.RunAsUser).To(HaveValue(BeEquivalentTo(999)))
			finish()
			m.Finish()
			m.expectMoved(1)
		})
	}
}

func TestPolicyAgainstBarePodsCostsOnlyTheStandby(t *testing.T) {
	m := migration{Run: remedytest.Installed(t, exclusive+remedytest.Web("data"))}
	m.NS.RefuseToCreate("pods", "!has(object.metadata.ownerReferences)")
	m.Plan(shared + remedytest.Web("data"))
	m.ExpectCure(v1alpha1.MigratePVC)
	m.Finish()
	m.Expect(m.Events).To(ContainElement(HaveField("Message", ContainSubstring("its pod is refused"))))
}

func TestMoverTakesNoRightsFromAJobBesideTheApplication(t *testing.T) {
	m := migration{Run: remedytest.Installed(t, exclusive+remedytest.Web("data"))}
	m.NS.Pause(apitest.Exit, apitest.Labelled(batchv1.JobNameLabel, "zz-backup"))
	m.NS.Create(strings.Replace(remedytest.Job("securityContext: {seLinuxOptions: {type: spc_t}}", "data"), "setup", "zz-backup", 1))
	m.NS.Eventually("the Job's pod", func(g Gomega) {
		g.Expect(m.NS.Pods()).To(HaveExactElements(HaveField("Name", HavePrefix("web-")), HaveField("Status.Phase", corev1.PodRunning)))
	})
	m.Plan(shared + remedytest.Web("data"))
	m.NS.Pause(apitest.Exit, apitest.Movers)
	m.Expect(m.runningMover().Spec.SecurityContext.SELinuxOptions).To(BeNil())
}
