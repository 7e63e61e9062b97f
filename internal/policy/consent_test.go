package policy

import (
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func annotated(key, value string) *helmv2.HelmRelease {
	return &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}}}
}

func twoBlockers() *v1alpha1.Plan {
	return &v1alpha1.Plan{PlanID: "abc123", Blockers: []v1alpha1.Blocker{
		{Name: "web", Remedy: v1alpha1.RecreateService}, {Name: "harbor-registry", Remedy: v1alpha1.MigratePVC},
	}}
}

func TestStandingConsent(t *testing.T) {
	for value, c := range map[string]struct {
		allows bool
		fault  string
	}{
		"recreate-service,migrate-pvc":                       {allows: true},
		" Recreate-Service ,\r\n MIGRATE-PVC = harbor-* ,\n": {allows: true},
		"recreate-service\nmigrate-pvc=a\nmigrate-pvc=harb*": {allows: true},
		"recreate-service, migrate-pvc, orphan-statefullset": {true, `The nearest is "orphan-statefulset"`},
		"":                                      {},
		"recreate-service":                      {},
		"recreate-service, migrate-pvc=harbor":  {},
		"recreate-service, migrate-pvc=db-*":    {},
		"all":                                   {false, `"all" is not a remedy`},
		"*":                                     {false, `"*" is not a remedy`},
		"recreate-service, migrate-pvc db-*":    {false, `"db-*" is not a remedy`},
		"recreate-service, migrate-pvc=":        {false, "not a name pattern"},
		"recreate-service, migrate-pvc=harbor[": {false, "not a name pattern"},
	} {
		g, hr := NewWithT(t), annotated(v1alpha1.AllowAnnotation, value)
		g.Expect(ConsentTo(hr, twoBlockers()) != "").To(Equal(c.allows), "%q", value)
		if c.fault == "" {
			g.Expect(AnnotationFaults(hr)).To(BeEmpty(), "%q", value)
		} else {
			g.Expect(AnnotationFaults(hr)).To(ConsistOf(ContainSubstring(c.fault)))
		}
	}
}

func TestApproval(t *testing.T) {
	g := NewWithT(t)
	approved := annotated(v1alpha1.ApproveAnnotation, " ABC123\n")
	g.Expect(ConsentTo(approved, twoBlockers())).To(Equal(v1alpha1.ApproveAnnotation))
	g.Expect(ConsentTo(annotated(v1alpha1.ApproveAnnotation, "abc12"), twoBlockers())).To(BeEmpty())

	blocked, empty := twoBlockers(), twoBlockers()
	blocked.Problems, empty.Blockers = []string{"no room"}, nil
	g.Expect(ConsentTo(approved, blocked)).To(BeEmpty())
	g.Expect(ConsentTo(approved, empty)).To(BeEmpty())
}

func TestMisspelledAnnotations(t *testing.T) {
	g := NewWithT(t)
	g.Expect(AnnotationFaults(annotated("helm-remediator.dev/alow", "migrate-pvc"))).To(ConsistOf(HaveSuffix(v1alpha1.AllowAnnotation)))
	misspelled := annotated(v1alpha1.StatefulSetClaimsAnnotation, "migrated")
	g.Expect(AnnotationFaults(misspelled)).To(ConsistOf(HaveSuffix(`"migrate"`)))
	g.Expect(MigratesClaims(misspelled)).To(BeFalse())
}
