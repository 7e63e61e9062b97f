package flux

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func suspendedBy(hr *helmv2.HelmRelease, managers ...string) {
	hr.ManagedFields = nil
	for _, manager := range managers {
		hr.ManagedFields = append(hr.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:suspend":{}}}`)})
	}
}

func TestHoldOf(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*helmv2.HelmRelease)
		want   Hold
	}{
		"untouched":             {func(*helmv2.HelmRelease) {}, HoldKept},
		"managers wiped":        {func(hr *helmv2.HelmRelease) { suspendedBy(hr) }, HoldKept},
		"new interval":          {func(hr *helmv2.HelmRelease) { hr.Generation, hr.Spec.Interval.Duration = 1, time.Hour }, HoldKept},
		"suspended by both":     {func(hr *helmv2.HelmRelease) { hr.Generation++; suspendedBy(hr, "flux", v1alpha1.Component) }, HoldKept},
		"new target":            {func(hr *helmv2.HelmRelease) { hr.Generation, hr.Spec.TargetNamespace = 1, "other" }, HoldSpecChanged},
		"mark removed":          {Unmark, HoldSpecChanged},
		"another plan's":        {func(hr *helmv2.HelmRelease) { Suspend(hr, "other") }, HoldSpecChanged},
		"resumed":               {func(hr *helmv2.HelmRelease) { hr.Generation, hr.Spec.Suspend = 1, false }, HoldResumed},
		"resumed and suspended": {func(hr *helmv2.HelmRelease) { hr.Generation += 2; suspendedBy(hr, "flux") }, HoldResumed},
		"being deleted":         {func(hr *helmv2.HelmRelease) { hr.DeletionTimestamp = &metav1.Time{} }, HoldReleaseDeleted},
		"created again":         {func(hr *helmv2.HelmRelease) { hr.UID = "other" }, HoldReleaseDeleted},
	} {
		hr, rem := &helmv2.HelmRelease{}, &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Name: "plan"}}
		rem.Status.Run = &v1alpha1.Run{HoldDigest: Digest(hr)}
		Suspend(hr, rem.Name)
		suspendedBy(hr, v1alpha1.Component)
		c.change(hr)
		NewWithT(t).Expect(HoldOf(hr, rem)).To(Equal(c.want), name)
	}
}

func TestLiftOfAHoldThatFluxHasDisowned(t *testing.T) {
	g, hr := NewWithT(t), &helmv2.HelmRelease{}
	Shield(hr, true)
	Suspend(hr, "plan")
	hr.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: kustomizeManager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:interval":{}}}`)}}
	unmarked, wiped := hr.DeepCopy(), hr.DeepCopy()
	Lift(hr)
	g.Expect(hr).To(And(HaveField("Spec.Suspend", false), HaveField("Annotations", BeEmpty())))

	Unmark(unmarked)
	wiped.ManagedFields = nil
	for _, unknown := range []*helmv2.HelmRelease{unmarked, wiped} {
		Lift(unknown)
		g.Expect(unknown.Spec.Suspend).To(BeTrue())
	}
}

func TestWhatAWebhookHasAddedStays(t *testing.T) {
	g, hr := NewWithT(t), &helmv2.HelmRelease{}
	suspendedBy(hr, "flux")
	hr.Annotations = map[string]string{kube.ApplyPolicyAnnotation: "Merge", helmv2.DriftDetectionMetadataKey: helmv2.DriftDetectionDisabledValue}
	Unmark(hr)
	g.Expect(hr.Annotations).To(HaveLen(2))
	Suspend(hr, "plan")
	Lift(hr)
	g.Expect(hr.Annotations).To(HaveKeyWithValue(kube.ApplyPolicyAnnotation, "Merge"))
}

// A field that Flux adds ends a plan until it is listed here, and in Digest if it is harmless.
var (
	harmlessFields = strings.Fields(`Interval Suspend DependsOn Timeout MaxHistory PersistentClient DriftDetection Test Rollback Uninstall
		WaitStrategy HealthCheckExprs Chart.ObjectMeta Chart.Spec.Interval
		Install.Timeout Install.Strategy Install.Remediation Install.DisableWait Install.DisableWaitForJobs
		Upgrade.Timeout Upgrade.Strategy Upgrade.Remediation Upgrade.DisableWait Upgrade.DisableWaitForJobs`)
	decisiveFields = strings.Fields(`ChartRef KubeConfig ReleaseName TargetNamespace StorageNamespace ServiceAccountName ValuesFrom Values
		CommonMetadata PostRenderers PostRenderStrategy
		Chart.Spec.Chart Chart.Spec.Version Chart.Spec.SourceRef Chart.Spec.ReconcileStrategy Chart.Spec.ValuesFiles
		Chart.Spec.IgnoreMissingValuesFiles Chart.Spec.Verify
		Install.DisableTakeOwnership Install.DisableHooks Install.DisableOpenAPIValidation Install.DisableSchemaValidation Install.Replace
		Install.SkipCRDs Install.CRDs Install.CreateNamespace Install.ServerSideApply
		Upgrade.DisableTakeOwnership Upgrade.DisableHooks Upgrade.DisableOpenAPIValidation Upgrade.DisableSchemaValidation Upgrade.Force
		Upgrade.PreserveValues Upgrade.CleanupOnFail Upgrade.CRDs Upgrade.ServerSideApply Upgrade.ChartNameChangeStrategy`)
)

// makeNonZero sets a value to the least that is not its zero.
func makeNonZero(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Struct:
		makeNonZero(v.Field(0))
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.SetInt(1)
	}
}

func TestEveryFieldOfTheSpecIsClassified(t *testing.T) {
	hr := &helmv2.HelmRelease{Spec: helmv2.HelmReleaseSpec{Chart: &helmv2.HelmChartTemplate{}, Install: &helmv2.Install{}, Upgrade: &helmv2.Upgrade{}}}
	g, before := NewWithT(t), Digest(hr)
	byEffect := map[bool][]string{}
	var walk func(reflect.Value, string)
	walk = func(v reflect.Value, prefix string) {
		for i := range v.NumField() {
			field, path := v.Field(i), prefix+v.Type().Field(i).Name
			if slices.Contains([]string{"Chart", "Chart.Spec", "Install", "Upgrade"}, path) {
				walk(reflect.Indirect(field), path+".")
				continue
			}
			makeNonZero(field)
			moved := Digest(hr) != before
			byEffect[moved] = append(byEffect[moved], path)
			field.SetZero()
		}
	}
	walk(reflect.ValueOf(&hr.Spec).Elem(), "")
	g.Expect(byEffect[false]).To(ConsistOf(harmlessFields))
	g.Expect(byEffect[true]).To(ConsistOf(decisiveFields))
}

func TestArmingAnUninstallMovesTheDigest(t *testing.T) {
	hr := &helmv2.HelmRelease{}
	g, before := NewWithT(t), Digest(hr)
	hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1}}
	g.Expect(Digest(hr)).To(Equal(before))
	hr.Spec.Upgrade.Remediation.Strategy = new(helmv2.UninstallRemediationStrategy)
	g.Expect(Digest(hr)).NotTo(Equal(before))
}
