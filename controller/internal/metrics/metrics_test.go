package metrics_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
)

// shardCache has every release but one.
type shardCache []v1alpha1.Remediation

func (shardCache) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	if key.Name == "other-shard" {
		return apierrors.NewNotFound(helmv2.GroupVersion.WithResource("helmreleases").GroupResource(), key.Name)
	}
	return nil
}

func (c shardCache) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if releases, ok := list.(*helmv2.HelmReleaseList); ok {
		releases.Items = []helmv2.HelmRelease{{ObjectMeta: metav1.ObjectMeta{
			Namespace: "apps", Name: "abandoned", Annotations: map[string]string{v1alpha1.HoldAnnotation: "gone"},
		}}}
		return nil
	}
	list.(*v1alpha1.RemediationList).Items = c
	return nil
}

// exportPlans registers the gauges, over plans in every state.
func exportPlans(t *testing.T) {
	var plans shardCache
	for _, plan := range []struct {
		release string
		phase   v1alpha1.Phase
	}{
		{"waiting", v1alpha1.PhaseAwaitingApproval}, {"blocked", v1alpha1.PhaseBlocked}, {"running", v1alpha1.PhaseRunning},
		{"stuck", v1alpha1.PhaseRunning}, {"failed", v1alpha1.PhaseFailed}, {"failed", v1alpha1.PhaseFailed},
		{"recovered", v1alpha1.PhaseFailed}, {"aborted", v1alpha1.PhaseAborted}, {"done", v1alpha1.PhaseSucceeded},
		{"other-shard", v1alpha1.PhaseFailed}, {"new", ""}, {"unpruned", v1alpha1.PhaseSucceeded},
	} {
		rem := &v1alpha1.Remediation{
			ObjectMeta: metav1.ObjectMeta{Namespace: "apps"}, Spec: v1alpha1.RemediationSpec{Release: plan.release},
			Status: v1alpha1.RemediationStatus{Phase: plan.phase, ReleaseRecovered: plan.release == "recovered"},
		}
		switch status := &rem.Status; plan.release {
		case "stuck":
			status.Run = &v1alpha1.Run{Stuck: v1alpha1.StuckCannotFinish}
		case "running":
			status.Run = &v1alpha1.Run{AwaitsUser: true, AwaitsWindow: true}
		case "waiting":
			status.Outages = []string{"Service web has no endpoints"}
		case "done":
			status.Steps, status.FinishedAt = []v1alpha1.Step{{}, {Left: true}}, new(metav1.Now())
		case "unpruned":
			status.Run, status.FinishedAt = &v1alpha1.Run{Shield: &v1alpha1.Shield{Unpruned: true}}, new(metav1.Now())
		case "recovered":
			status.Outages, status.Steps, status.FinishedAt = []string{"over"}, []v1alpha1.Step{{Left: true}}, new(metav1.NewTime(time.Now().Add(-24*time.Hour)))
		}
		record.SetConditions(rem, time.Now())
		_, _ = cache.Strip(rem)
		plans = append(plans, *rem)
	}
	var concerns metrics.Concerns
	for _, reason := range []string{v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonClusterUnreachable, v1alpha1.ReasonInvalidAnnotation, v1alpha1.ReasonRollbackRefused} {
		concerns.Set(client.ObjectKey{Namespace: "apps", Name: "armed"}, reason, true)
	}
	metrics.SetInfo("v1.0.0", "")
	t.Cleanup(metrics.Register(plans, &concerns))
}

// scrapeOurs returns values by name and then by labels. A histogram's value is its sum.
func scrapeOurs(g Gomega) map[string]map[string]float64 {
	families, err := ctrlmetrics.Registry.Gather()
	g.Expect(err).NotTo(HaveOccurred())
	ours := map[string]map[string]float64{}
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "helm_remediator_") {
			continue
		}
		ours[family.GetName()] = map[string]float64{}
		for _, m := range family.GetMetric() {
			var labels []string
			for _, label := range m.GetLabel() {
				labels = append(labels, fmt.Sprintf("%s=%s", label.GetName(), label.GetValue()))
			}
			ours[family.GetName()][strings.Join(labels, " ")] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return ours
}

func TestGaugesTellWhoNeedsAPerson(t *testing.T) {
	exportPlans(t)
	g := NewWithT(t)
	ours := scrapeOurs(g)
	g.Expect(ours["helm_remediator_plans"]).To(Equal(map[string]float64{
		"phase=AwaitingApproval": 1, "phase=Blocked": 1, "phase=Running": 2, "phase=Failed": 3,
		"phase=Aborted": 1, "phase=Succeeded": 2, "phase=Superseded": 0,
	}))
	g.Expect(ours["helm_remediator_needs_attention"]).To(Equal(map[string]float64{
		"reason=AwaitingApproval release=waiting release_namespace=apps": 1,
		"reason=Blocked release=blocked release_namespace=apps":          1,
		"reason=Stuck release=stuck release_namespace=apps":              1,
		"reason=Stuck release=abandoned release_namespace=apps":          1,
		"reason=Failed release=failed release_namespace=apps":            1,
		"reason=Aborted release=aborted release_namespace=apps":          1,
		"reason=Outage release=waiting release_namespace=apps":           1,
		"reason=ActionNeeded release=running release_namespace=apps":     1,
		"reason=LeftAlone release=done release_namespace=apps":           1,
		"reason=LeftAlone release=unpruned release_namespace=apps":       1,
		"reason=UninstallArmed release=armed release_namespace=apps":     1,
		"reason=ClusterUnreachable release=armed release_namespace=apps": 1,
		"reason=InvalidAnnotation release=armed release_namespace=apps":  1,
		"reason=RollbackRefused release=armed release_namespace=apps":    1,
	}))
	g.Expect(ours["helm_remediator_awaiting_window"]).To(Equal(map[string]float64{"": 1}))
}

func countMigration(run *v1alpha1.Run) {
	metrics.CountOutcome(&v1alpha1.RemediationStatus{
		Phase: v1alpha1.PhaseSucceeded, Plan: v1alpha1.Plan{Remedies: "migrate-pvc,switch-strategy"},
		Run: run, BytesCopied: 4096, Downtime: &metav1.Duration{Duration: 3 * time.Second},
	})
}

func TestOnlyPlansThatRanAreCounted(t *testing.T) {
	g := NewWithT(t)
	before := scrapeOurs(g)
	countMigration(nil)
	countMigration(&v1alpha1.Run{})
	grown := map[string]float64{}
	for name, series := range scrapeOurs(g) {
		for labels, value := range series {
			if value != before[name][labels] {
				// Other tests have added fractions to the sums.
				grown[name+"{"+labels+"}"] = math.Round((value-before[name][labels])*1e6) / 1e6
			}
		}
	}
	g.Expect(grown).To(Equal(map[string]float64{
		"helm_remediator_outcomes_total{phase=Succeeded remedy=migrate-pvc}":     1,
		"helm_remediator_outcomes_total{phase=Succeeded remedy=switch-strategy}": 1,
		"helm_remediator_copied_bytes_total{}":                                   4096,
		"helm_remediator_downtime_seconds{}":                                     3,
	}))
}

func TestAlertRulesNameWhatIsExported(t *testing.T) {
	exportPlans(t)
	g := NewWithT(t)
	rules, err := os.ReadFile("../../../config/monitoring/prometheus-rules.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	ours := scrapeOurs(g)
	selectors := regexp.MustCompile(`(?:by \((.*?)\) \()?(helm_remediator_\w+)(\{.*?\})?`).FindAllStringSubmatch(string(rules), -1)
	g.Expect(len(selectors)).To(BeNumerically(">=", strings.Count(string(rules), "- alert:")))
	for _, selector := range selectors {
		groups, name, matchers := selector[1], selector[2], selector[3]
		g.Expect(ours).To(HaveKey(name))
		labels := strings.Fields(strings.Join(slices.Collect(maps.Keys(ours[name])), " "))
		for label := range strings.FieldsSeq(strings.ReplaceAll(groups, ",", " ")) {
			g.Expect(labels).To(ContainElement(HavePrefix(label + "=")))
		}
		for _, matcher := range regexp.MustCompile(`(\w+)[=!]~?"(.*?)"`).FindAllStringSubmatch(matchers, -1) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				g.Expect(labels).To(ContainElement(matcher[1] + "=" + value))
			}
		}
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	exportPlans(t)
	countMigration(&v1alpha1.Run{})
	g := NewWithT(t)
	manual, err := os.ReadFile("../../../docs/operating.md")
	g.Expect(err).NotTo(HaveOccurred())
	listed := regexp.MustCompile(`helm_remediator_\w+`).FindAllString(string(manual), -1)
	g.Expect(slices.Compact(slices.Sorted(slices.Values(listed)))).To(Equal(slices.Sorted(maps.Keys(scrapeOurs(g)))))
}
