package policy

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func TestForecastSaysWhen(t *testing.T) {
	const saturday, opens = "Sat 02:00-05:00 Europe/Paris", "opens on Sat 2030-01-05 02:00 Europe/Paris."
	for _, c := range []struct {
		key, value, window, says string
		lasts                    bool
	}{
		{v1alpha1.AllowAnnotation, "migrate-pvc", "00:00-24:00 UTC", "without asking", false},
		{v1alpha1.AllowAnnotation, "migrate-pvc", saturday, opens, true},
		{v1alpha1.ApproveAnnotation, "new", saturday, opens, true},
		{v1alpha1.ApproveAnnotation, "other", saturday, "With an approval it would still wait: the maintenance window " + opens, true},
		{v1alpha1.ApproveAnnotation, "other", "00:00-24:00 UTC", "does not cover", true},
		{v1alpha1.AllowAnnotation, "migrate-pvc", "soon", "never opens", true},
	} {
		g, hr := NewWithT(t), annotated(c.key, c.value)
		hr.Annotations[v1alpha1.WindowAnnotation] = c.window
		plan := &remediate.Plan{Summary: migration("new", "a", "b").Status.Plan, Outage: remediate.UntilRepaired}
		verdict := Subject{Release: hr}.WouldStart(plan.Summary, now)
		g.Expect(verdict.Forecast()).To(ContainSubstring(c.says))
		g.Expect(verdict.LeavesOutage(plan)).To(Equal(c.lasts), "%+v", c)
		plan.Outage = remediate.UntilRemediated
		g.Expect(verdict.LeavesOutage(plan)).To(BeFalse())
	}
}
