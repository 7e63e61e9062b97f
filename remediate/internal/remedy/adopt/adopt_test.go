package adopt_test

import (
	"fmt"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var configMaps = kube.Ref{APIVersion: "v1", Kind: "ConfigMap"}

func refused(t *testing.T, metadata func(namespace string) string) *remedytest.Run {
	r := remedytest.Installed(t, remedytest.Service(""))
	r.NS.Create("{apiVersion: v1, kind: ConfigMap, metadata: {name: found, " + metadata(r.NS.Name) + "}}")
	r.Release.FailUnstored(fmt.Sprintf(`unable to continue with update: ConfigMap "found" in namespace %q exists and cannot be imported `+
		`into the current release: invalid ownership metadata`, r.NS.Name))
	return r
}

func ofRelease(name string) func(string) string {
	return func(namespace string) string {
		return fmt.Sprintf("labels: {%s: Helm}, annotations: {%s: %s, %s: %s}", release.ManagedByLabel, release.NameAnnotation, name, release.NamespaceAnnotation, namespace)
	}
}

func TestObjectOfAReleaseThatIsGone(t *testing.T) {
	r := refused(t, ofRelease("former"))
	before := r.Live(configMaps, "found")
	r.Expect(r.Look().Blockers[0].Cause).To(ContainSubstring(r.NS.Name + "/former"))
	r.ExpectCure(v1alpha1.AdoptObject)
	r.Do("adopt")
	r.Expect(release.Owns(r.Live(configMaps, "found"), r.NS.Name, "app")).To(BeTrue())
	r.Abort()
	r.Expect(r.Live(configMaps, "found").GetAnnotations()).To(Equal(before.GetAnnotations()))
	r.Look()
	r.Expect(r.Play()).To(BeEmpty())
	r.Expect(r.Look()).To(BeNil())
}

func TestObjectOfALiveRelease(t *testing.T) {
	r := refused(t, ofRelease("other"))
	r.Look()
	r.NS.Install(remedytest.Sealed("Secret", "a"), func(hr *helmv2.HelmRelease) { hr.Name = "other" })
	r.ExpectFailure("adopt", "has come to own")
	r.Look()
	r.ExpectBlocked("Helm release " + r.NS.Name + "/other owns it")
}

func TestObjectOfSomethingElse(t *testing.T) {
	t.Parallel()
	for owner, metadata := range map[string]string{
		"Kustomization flux/site": "labels: {kustomize.toolkit.fluxcd.io/name: site, kustomize.toolkit.fluxcd.io/namespace: flux}",
		"Argo CD":                 "annotations: {argocd.argoproj.io/tracking-id: x}",
		"Thing t":                 "ownerReferences: [{apiVersion: a.b/v1, kind: Thing, name: t, uid: '1'}]",
		"HelmRelease flux/other":  "labels: {" + kube.NameLabel + ": other, " + kube.NamespaceLabel + ": flux}",
		"A Helm hook":             "annotations: {helm.sh/hook: pre-install}",
		"terraform":               "labels: {app.kubernetes.io/managed-by: terraform}",
	} {
		t.Run(owner, func(t *testing.T) {
			r := refused(t, func(string) string { return metadata })
			r.Look()
			r.ExpectBlocked(owner, "not adopted")
		})
	}
}

func TestClaimIsAdoptedOnlyIfHelmWouldKeepIt(t *testing.T) {
	r := remedytest.Installed(t, remedytest.Service(""))
	r.NS.Create(remedytest.Claim("found", corev1.ReadWriteOnce, ""))
	r.Release.FailUnstored(fmt.Sprintf(`PersistentVolumeClaim "found" in namespace %q exists and cannot be imported into the current release`, r.NS.Name))
	r.Look()
	r.ExpectBlocked("may hold data")
	r.ByHand(kube.Claims, "found", `{"op": "add", "path": "/metadata/annotations", "value": {"helm.sh/resource-policy": "keep"}}`)
	r.Look()
	r.ExpectCure(v1alpha1.AdoptObject)
	r.ByHand(kube.Claims, "found", `{"op": "remove", "path": "/metadata/annotations/helm.sh~1resource-policy"}`)
	r.ExpectFailure("adopt", "may hold data")
}
