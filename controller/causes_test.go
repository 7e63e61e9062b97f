package controller

import (
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

func TestCauseIsToldOnce(t *testing.T) {
	r := failedService(t)
	r.reconcile()
	r.Expect(r.reasons()).NotTo(ContainElement(v1alpha1.ReasonCauseFound), "a plan says all")

	// Somebody removes the blocker by hand, and the administrator permits no retry.
	r.Expect(r.ns.Client.Delete(t.Context(), r.service())).To(Succeed())
	r.restart()
	r.reconciler.Permitted = []v1alpha1.Remedy{v1alpha1.RecreateService}
	r.reconcile()
	r.Expect(r.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonCauseFound), HaveField("Type", corev1.EventTypeWarning),
		saying("has passed, but Flux has given up"), saying("flux reconcile helmrelease app --reset --force"))))

	// Between two looks, no pass reads Helm's storage.
	r.server.set(on("^GET .*/secrets", func(*http.Request, http.RoundTripper) (*http.Response, error) {
		t.Error("Helm's storage was read")
		return nil, nil
	}))
	r.Expect(r.try()).To(HaveField("RequeueAfter", BeNumerically("<=", firstLook)))
	r.server.set(nil)
	r.server.takeWrites()
	r.clock.Step(firstLook)
	r.reconcile()
	r.Expect(r.server.takeWrites()).To(BeEmpty())
}

func TestCauseKeepsSecretsOut(t *testing.T) {
	a := newAviary(t)
	service := func(text string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: peers}, spec: {ports: [{port: 80}], sessionAffinity: " + text + "}}"
	}
	a.rig = a.fail(service("None"), service(oldCanary), fromSecret)
	a.pass()
	a.Expect(a.events()).To(ContainElement(And(HaveField("Reason", v1alpha1.ReasonCauseFound), saying("The chart has changed spec.sessionAffinity"))))
	a.Expect(a.run("plan", "app")).To(ContainSubstring("spec.sessionAffinity is invalid"))
	a.status()
	a.expectNoCanary()
}
