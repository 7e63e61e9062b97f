package claim_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// ontoUsedClaim plans to hand the volume of data over to app, on which a failed upgrade has started the application.
func ontoUsedClaim(t *testing.T, edits ...apitest.Edit) migration {
	m := migration{Run: remedytest.Installed(t, exclusive+remedytest.Web("data")+remedytest.Service(""), append(edits, remedytest.Moving("data=app"))...)}
	m.original = m.claim()
	m.Release.FailUpgrade(remedytest.Claim("app", corev1.ReadWriteOnce, "") + remedytest.Web("app") + remedytest.Service(remedytest.Headless))
	m.NS.Settle()
	m.Expect(m.Look().Blockers[0].Impact).To(ContainSubstring("Claim app is in use already"))
	return m
}

func TestInspectorIsTriedWithoutTheClaimThatIsInUse(t *testing.T) {
	m := ontoUsedClaim(t)
	exit := m.NS.Pause(apitest.Exit, apitest.Movers)
	m.Expect(m.runningMover().Spec.Volumes).To(HaveEach(HaveField("PersistentVolumeClaim", BeNil())))
	m.Expect(m.replicas()).To(Equal(1))
	exit()
	m.Finish()
	m.Expect(apitest.Get[corev1.PersistentVolumeClaim](m.NS, "app").Spec.VolumeName).To(Equal(m.original.Spec.VolumeName))
	m.Expect(m.NS.Pods(apitest.Movers)).To(BeEmpty())
}

func TestInspectorThatIsRefusedStopsNothing(t *testing.T) {
	m := ontoUsedClaim(t)
	m.NS.RefuseToCreate("pods", "'"+v1alpha1.RoleLabel+"' in object.metadata.labels")
	m.Expect(m.Play()).To(BeEmpty())
	m.expectNoStop("the Job controller may not create the mover's pod")
	m.Expect(m.jobs()).To(BeEmpty())
}

func TestInspectorThatDoesNotStartIsHeldToTheLimit(t *testing.T) {
	m := ontoUsedClaim(t, limit("1m"))
	m.DoUpTo("stop")
	m.NS.Pause(apitest.Start, apitest.Movers)
	m.Until(func(*step.Pause) bool { return len(m.NS.Pods(apitest.Movers)) > 0 })
	m.lookAfter(30 * time.Second)
	m.Expect(m.Status.Message).To(ContainSubstring("the mover to start"))
	m.lookAfter(30 * time.Second)
	m.Expect(m.Play()).To(BeEmpty())
	m.Expect(m.Status.Run.Stop.Cause).To(ContainSubstring("max-downtime of 1m0s"))
	m.Expect(m.replicas()).To(Equal(1))
}

func TestInspectorCountsTowardsTheEstimate(t *testing.T) {
	m := ontoUsedClaim(t, limit("10s"))
	m.Expect(m.Status.Warnings).To(ContainElement(ContainSubstring("may need 18s, because a mover has to start")))
}
