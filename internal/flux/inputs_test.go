package flux

import (
	"slices"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The versions and digests are what helm-controller 1.6.2 records, in mutateChartWithSourceRevision.
func TestAttempted(t *testing.T) {
	const (
		a, b          = "sha256:aaaaaaaaaaaa", "sha256:bbbbbbbbbbbb"
		chart, oci    = sourcev1.HelmChartKind, sourcev1.OCIRepositoryKind
		external, sum = sourcev1.ExternalArtifactKind, "1.0.0+aaaaaaaaaaaa"
	)
	for _, c := range []struct {
		kind, version, digest string
		same, other           []string
	}{
		{"", "1.0.0", "", []string{"1.0.0"}, []string{"1.0.1"}},
		{chart, "1.0.0", "", []string{"1.0.0", "v1.0.0"}, []string{"11.0.0", "1.0.0+2"}},
		{chart, "v1.0.0+abc", "", []string{"1.0.0+abc"}, []string{"1.0.0+def"}},
		{oci, sum, a, []string{"1.0.0@" + a}, []string{"1.0.0@" + b, "1.0.1@" + b}},
		{oci, sum, a, []string{a}, []string{b}},
		{oci, sum, "latest@" + a, []string{"latest@" + a}, []string{"latest@" + b}},
		{external, sum, a, []string{a, "1.0.0@" + a}, []string{b, "1.0.1"}},
		{external, sum, "main@" + a, []string{"main@" + a}, []string{"main@" + b}},
		// Flux records nothing of a revision with no digest, and it need not be the chart's version.
		{external, "1.0.0", "", []string{"1.0.0", "build-7"}, nil},
	} {
		hr := &helmv2.HelmRelease{Status: helmv2.HelmReleaseStatus{LastAttemptedRevision: c.version, LastAttemptedRevisionDigest: c.digest}}
		if c.kind != "" {
			hr.Spec.ChartRef = &helmv2.CrossNamespaceSourceReference{Kind: c.kind}
		}
		for _, revision := range slices.Concat(c.same, c.other) {
			NewWithT(t).Expect(wasAttempted(hr, revision)).To(Equal(slices.Contains(c.same, revision)), "%s after %+v", revision, c)
		}
	}
}

func TestArtifactWithoutADigestIsJudgedByItsTime(t *testing.T) {
	g, attempt := NewWithT(t), time.Now()
	hr := &helmv2.HelmRelease{Status: helmv2.HelmReleaseStatus{LastAttemptedRevision: "1.0.0", History: helmv2.Snapshots{{LastDeployed: metav1.NewTime(attempt)}}}}
	hr.Spec.ChartRef = &helmv2.CrossNamespaceSourceReference{Kind: sourcev1.ExternalArtifactKind}
	g.Expect(isNewerWithoutDigest(hr, "build-7", attempt.Add(-time.Minute))).To(BeFalse())
	g.Expect(isNewerWithoutDigest(hr, "build-8", attempt.Add(time.Minute))).To(BeTrue())
	g.Expect(isNewerWithoutDigest(hr, "v1.0.0", attempt.Add(time.Minute))).To(BeFalse())
	hr.Status.Conditions = []metav1.Condition{{Type: helmv2.ReleasedCondition, LastTransitionTime: metav1.NewTime(attempt.Add(time.Hour))}}
	g.Expect(isNewerWithoutDigest(hr, "build-8", attempt.Add(time.Minute))).To(BeFalse())
}
