package check_test

import (
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestRenamesAreNotClearUntilTheyAreSafe(t *testing.T) {
	manifest := exclusive + remedytest.Web("data")
	r := installed(t, manifest).inGit(files{"root/all.yaml": kustomization("apps", ""), "apps/app.yaml": app})
	// The exact version that is deployed is not fetched.
	r.Create("{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {name: charts}, spec: {url: 'http://127.0.0.1:1'}}")
	source := apitest.Get[sourcev1.HelmChart](r.Namespace, "app")
	source.Spec.Version = r.release.Get().Status.History.Latest().ChartVersion
	r.Expect(r.Client.Update(t.Context(), source)).To(Succeed())

	renamedClaim := r.chart(remedytest.Claim("app", corev1.ReadWriteOnce, "") + remedytest.Web("app"))
	annotated := files{"apps/app.yaml": with(app, v1alpha1.MoveClaimsAnnotation, "data=app")}
	r.Expect(r.check(annotated)).To(exits(0, "is not armed yet"))
	r.Expect(r.check(annotated, "--chart", "app="+renamedClaim)).To(exits(4, erased, "is not armed"))

	// TestHelmReleaseIsRenamedInTwoSteps has Flux run the same steps.
	renamed := func(spec string) files {
		return files{"apps/app.yaml": strings.Replace(helmRelease("interval: 1h"+spec), "{name: app}", "{name: other}", 1)}
	}
	chart := []string{"--chart", "other=" + r.chart(manifest)}
	r.Expect(r.check(renamed(""), chart...)).To(exits(4, erased, "step 1: merge spec.suspend: true", "spec.releaseName: app"))
	r.Expect(r.check(files{"apps/app.yaml": helmRelease("interval: 1h0m0s, suspend: true")})).To(exits(0))
	r.release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = true })
	r.Expect(r.check(renamed(", releaseName: app, targetNamespace: NS, storageNamespace: NS"), chart...)).To(exits(0))
}

func TestNoApprovalIsPrintedForAnEmptyStart(t *testing.T) {
	set := func(template string) string {
		return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Standard, "1Gi", template))
	}
	s := installed(t, set("data"))
	s.Expect(s.run("", "check", "app", "--chart", s.chart(set("store")))).To(And(
		exits(3, "would start empty", "data-db-0=store-db-0"), HaveField("Out", Not(ContainSubstring("To approve it")))))
}
