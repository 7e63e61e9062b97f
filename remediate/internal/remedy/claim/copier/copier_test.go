package copier

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

func TestMoverNeverAltersTheSource(t *testing.T) {
	g := NewWithT(t)
	p := Placement{User: new(int64(999)), FSGroup: new(int64(999))}
	for _, pass := range []mover.Pass{mover.Warm, mover.Final} {
		pod := p.job(&volume.Claim{}, moverpod.Settings{}, task{PlanID: "id", Role: "name", Pass: pass, Node: "node"}).Spec.Template.Spec
		g.Expect(pod.Volumes).To(ContainElement(And(HaveField("Name", "source"), HaveField("PersistentVolumeClaim.ReadOnly", true))))
		g.Expect(pod.SecurityContext.FSGroupChangePolicy).To(HaveValue(Equal(corev1.FSGroupChangeOnRootMismatch)))
		g.Expect(pod.NodeName).To(BeEmpty())
		g.Expect(pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil).To(Equal(pass == mover.Final))
	}
}

func TestAmountsAgreeInNumber(t *testing.T) {
	NewWithT(t).Expect([]string{amount(0, 0), amount(1, 5), amount(2, 2048)}).To(Equal([]string{"0 files, 0 B", "1 file, 5 B", "2 files, 2.0 KiB"}))
}

func TestDerivedNamesAreValidAndDistinct(t *testing.T) {
	g := NewWithT(t)
	names := map[string]bool{}
	for _, claim := range []string{"data", strings.Repeat("a.", 60) + "x", strings.Repeat("a.", 60) + "y"} {
		name := (&volume.Claim{Change: replace.Change{Ref: kube.Claims.Named(claim)}}).Derived("staging", "abcdef123456")
		g.Expect(validation.IsDNS1123Subdomain(name)).To(BeEmpty())
		g.Expect(validation.IsValidLabelValue(name)).To(BeEmpty())
		names[name] = true
	}
	g.Expect(names).To(HaveLen(3))
}

func TestLevelThatIsPinnedLaterTakesThePlaceOfALearntOne(t *testing.T) {
	for pinned, want := range map[string]string{"": "s0:c1,c2", "s0:c7,c8": "s0:c7,c8"} {
		c := Copy{
			Move: volume.Move{Claim: &volume.Claim{}}, Placement: Placement{SELinux: &corev1.SELinuxOptions{Level: pinned}},
			state: &moverState{Labels: labelNote{InUse: true, Level: "s0:c1,c2"}},
		}
		NewWithT(t).Expect(c.fitted(t.Context(), nil)).To(HaveField("SELinux.Level", want))
	}
}
