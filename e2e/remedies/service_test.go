//go:build e2e

package remedies

import (
	"fmt"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

var lastFixedIP atomic.Int32

// fixedIP returns an address from the part of the range that the server does not hand out by itself.
func fixedIP() string { return fmt.Sprintf("10.96.0.%d", 20+lastFixedIP.Add(1)) }

func TestThreeServices(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const balancer = "type: LoadBalancer"
		f.Install(harness.Templates(
			charts.Service("plain", "publishNotReadyAddresses: true"), charts.Service("ported", "type: NodePort"),
			charts.Service("balanced", balancer, "loadBalancerClass: example.com/a", "externalTrafficPolicy: Local"),
		), harness.NoWait, fixture.Allow("recreate-service"))
		f.Kubectl("annotate", "service", "ported", "example.com/set-by=another-controller")
		ported, balanced, ip := f.Service("ported"), f.Service("balanced"), fixedIP()

		others := []string{
			charts.Service("ported", "type: NodePort", "clusterIP: "+ip),
			charts.Service("balanced", balancer, "loadBalancerClass: example.com/b", "externalTrafficPolicy: Local"),
		}
		f.Publish(harness.Templates(append(others, charts.Service("plain", charts.Headless, "publishNotReadyAddresses: true"))...))
		done := f.Repaired()
		f.Expect(done.Status.Blockers).To(HaveLen(3))
		f.Expect(done.Status.Blockers).To(ContainElement(And(HaveField("Name", "balanced"), HaveField("Impact", ContainSubstring("external address may change")))))

		// The next upgrade is an ordinary one, and drops a field that was there before the repair.
		f.Install(harness.Templates(append(others, charts.Service("plain", charts.Headless))...))
		f.Expect(f.Service("plain").Spec).To(And(HaveField("ClusterIP", "None"), HaveField("PublishNotReadyAddresses", false)))
		f.Expect(f.Service("ported").Spec).To(And(HaveField("ClusterIP", ip), HaveField("Ports", ported.Spec.Ports)))
		f.Expect(f.Service("ported").Annotations).To(HaveKey("example.com/set-by"))
		balanced.Spec.LoadBalancerClass = new("example.com/b")
		f.Expect(f.Service("balanced").Spec).To(Equal(balanced.Spec))
		f.Expect(f.Remediations()).To(HaveLen(1))
	})
}

func TestServiceBetweenHeadlessAndNodePort(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(harness.Templates(charts.Service("a", charts.Headless), charts.Service("b", "type: NodePort")), fixture.Allow("recreate-service"))
		f.Publish(harness.Templates(charts.Service("a", "type: NodePort"), charts.Service("b", charts.Headless)))
		f.Repaired()
		f.Expect(f.Service("a").Spec).To(And(HaveField("Type", corev1.ServiceTypeNodePort), HaveField("ClusterIP", HavePrefix("10.96."))))
		f.Expect(f.Service("b").Spec).To(And(HaveField("Type", corev1.ServiceTypeClusterIP), HaveField("ClusterIP", "None")))
	})
}

func TestLoadBalancerWithFinalizer(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		const finalizer = "service.kubernetes.io/load-balancer-cleanup"
		chart := func(class string) harness.Chart {
			return harness.Templates(charts.Service("edge", "type: LoadBalancer", "loadBalancerClass: example.com/"+class))
		}
		f.Install(chart("a"), harness.NoWait, fixture.Allow("recreate-service"))
		f.Kubectl("patch", "service", "edge", "-p", `{"metadata":{"finalizers":["`+finalizer+`"]}}`)
		old := f.Service("edge")

		f.Publish(chart("b"))
		f.WaitUntil("the plan to wait for the finalizer", func(g Gomega) {
			g.Expect(f.Await(v1alpha1.PhaseRunning).Status.Message).To(ContainSubstring(finalizer))
		})
		f.ExpectSteady("the finalizer to stay", func(g Gomega) {
			g.Expect(f.Service("edge").ObjectMeta).To(And(HaveField("UID", old.UID), HaveField("Finalizers", ConsistOf(finalizer))))
		})
		f.Kubectl("patch", "service", "edge", "-p", `{"metadata":{"finalizers":null}}`)
		f.Repaired()
		f.Expect(f.Service("edge").Spec).To(And(HaveField("ClusterIP", old.Spec.ClusterIP), HaveField("Ports", old.Spec.Ports),
			HaveField("LoadBalancerClass", HaveValue(Equal("example.com/b")))))
	})
}
