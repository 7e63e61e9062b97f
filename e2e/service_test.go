//go:build e2e

package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func (f *fixture) service(name string) *corev1.Service {
	f.t.Helper()
	return harness.Object[corev1.Service](f.Release, name)
}

var lastFixedIP atomic.Int32

// fixedIP returns an address from the part of the range that the server does not hand out by itself.
func fixedIP() string { return fmt.Sprintf("10.96.0.%d", 20+lastFixedIP.Add(1)) }

func TestThreeServices(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const balancer = "type: LoadBalancer"
		f.Install(harness.Templates(
			serviceYAML("plain", "publishNotReadyAddresses: true"), serviceYAML("ported", "type: NodePort"),
			serviceYAML("balanced", balancer, "loadBalancerClass: example.com/a", "externalTrafficPolicy: Local"),
		), harness.NoWait, allow("recreate-service"))
		f.Kubectl("annotate", "service", "ported", "example.com/set-by=another-controller")
		ported, balanced, ip := f.service("ported"), f.service("balanced"), fixedIP()

		others := []string{
			serviceYAML("ported", "type: NodePort", "clusterIP: "+ip),
			serviceYAML("balanced", balancer, "loadBalancerClass: example.com/b", "externalTrafficPolicy: Local"),
		}
		f.Publish(harness.Templates(append(others, serviceYAML("plain", headless, "publishNotReadyAddresses: true"))...))
		done := f.repaired()
		f.Expect(done.Status.Blockers).To(HaveLen(3))
		f.Expect(done.Status.Blockers).To(ContainElement(And(HaveField("Name", "balanced"), HaveField("Impact", ContainSubstring("external address may change")))))

		// The next upgrade is an ordinary one, and drops a field that was there before the repair.
		f.Install(harness.Templates(append(others, serviceYAML("plain", headless))...))
		f.Expect(f.service("plain").Spec).To(And(HaveField("ClusterIP", "None"), HaveField("PublishNotReadyAddresses", false)))
		f.Expect(f.service("ported").Spec).To(And(HaveField("ClusterIP", ip), HaveField("Ports", ported.Spec.Ports)))
		f.Expect(f.service("ported").Annotations).To(HaveKey("example.com/set-by"))
		balanced.Spec.LoadBalancerClass = new("example.com/b")
		f.Expect(f.service("balanced").Spec).To(Equal(balanced.Spec))
		f.Expect(f.remediations()).To(HaveLen(1))
	})
}

func TestServiceBetweenHeadlessAndNodePort(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		f.Install(harness.Templates(serviceYAML("a", headless), serviceYAML("b", "type: NodePort")), allow("recreate-service"))
		f.Publish(harness.Templates(serviceYAML("a", "type: NodePort"), serviceYAML("b", headless)))
		f.repaired()
		f.Expect(f.service("a").Spec).To(And(HaveField("Type", corev1.ServiceTypeNodePort), HaveField("ClusterIP", HavePrefix("10.96."))))
		f.Expect(f.service("b").Spec).To(And(HaveField("Type", corev1.ServiceTypeClusterIP), HaveField("ClusterIP", "None")))
	})
}

func TestLoadBalancerWithFinalizer(t *testing.T) {
	underBothHelms(t, harness.Options{}, func(f *fixture) {
		const finalizer = "service.kubernetes.io/load-balancer-cleanup"
		chart := func(class string) harness.Chart {
			return harness.Templates(serviceYAML("edge", "type: LoadBalancer", "loadBalancerClass: example.com/"+class))
		}
		f.Install(chart("a"), harness.NoWait, allow("recreate-service"))
		f.Kubectl("patch", "service", "edge", "-p", `{"metadata":{"finalizers":["`+finalizer+`"]}}`)
		old := f.service("edge")

		f.Publish(chart("b"))
		f.eventually("the plan to wait for the finalizer", func(g Gomega) {
			g.Expect(f.await(v1alpha1.PhaseRunning).Status.Message).To(ContainSubstring(finalizer))
		})
		harness.Consistently(f.t, 2*time.Second, "the finalizer to stay", func(g Gomega) {
			g.Expect(f.service("edge").ObjectMeta).To(And(HaveField("UID", old.UID), HaveField("Finalizers", ConsistOf(finalizer))))
		})
		f.Kubectl("patch", "service", "edge", "-p", `{"metadata":{"finalizers":null}}`)
		f.repaired()
		f.Expect(f.service("edge").Spec).To(And(HaveField("ClusterIP", old.Spec.ClusterIP), HaveField("Ports", old.Spec.Ports),
			HaveField("LoadBalancerClass", HaveValue(Equal("example.com/b")))))
	})
}
