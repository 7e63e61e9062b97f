package inspect_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
)

func TestPlansOfOneSecondAreSortedByHowFarTheyAre(t *testing.T) {
	plan := func(second int64, phase v1alpha1.Phase, retried bool) *v1alpha1.Remediation {
		rem := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Unix(second, 0))}}
		rem.Status.Phase, rem.Status.Retried = phase, retried
		return rem
	}
	older, retried := plan(1, v1alpha1.PhaseRunning, false), plan(2, v1alpha1.PhaseFailed, true)
	ended, waiting := plan(2, v1alpha1.PhaseSuperseded, false), plan(2, v1alpha1.PhaseAwaitingApproval, false)
	all := []*v1alpha1.Remediation{waiting, ended, retried, older}
	inspect.SortByAge(all)
	NewWithT(t).Expect(all).To(HaveExactElements(older, retried, ended, waiting))
}
