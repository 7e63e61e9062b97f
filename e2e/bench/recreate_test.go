//go:build e2e

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// benchSettled waits until an application has just so many pods, all of them ready.
func benchSettled(f *fixture.Fixture, app string, replicas int) {
	f.T.Helper()
	f.WaitUntil("the pods of "+app+" to settle", func(g Gomega) {
		pods := f.Pods(map[string]string{"app": app})
		g.Expect(pods).To(HaveLen(replicas))
		for _, pod := range pods {
			g.Expect(fixture.PodReady(&pod) && pod.DeletionTimestamp == nil).To(BeTrue(), "pod %s is ready", pod.Name)
		}
	})
}

// benchLoad returns what a Service's client sees over an action, and for long enough after it for the routing to follow.
func benchLoad(f *fixture.Fixture, service string, action func()) harness.Report {
	f.T.Helper()
	load := harness.Hammer(f.T, f.ServiceAddress(service))
	action()
	load.WaitMore(50)
	return load.Stop()
}

// benchBalancer is a Service for the pods of "web". A change of its class is refused, and keeps the cluster IP.
func benchBalancer(name string, class int, spec ...string) string {
	spec = append(spec, "type: LoadBalancer", fmt.Sprintf("loadBalancerClass: example.com/class-%d", class))
	return charts.Edited(charts.Service(name, spec...), "app: none", "app: web", "port: 80", "port: 80, targetPort: 8080")
}

func (b *bench) service(t *testing.T) {
	f := fixture.New(t, harness.Helm3, harness.Options{})
	chart := func(class int) harness.Chart {
		return harness.Templates(harness.Writer("web"), benchBalancer("ours", class))
	}
	f.Install(chart(0), harness.NoWait, fixture.Allow("recreate-service"))
	f.Apply(benchBalancer("manual", 0))
	benchSettled(f, "web", 1)

	absent, failed, gap := map[string]benchSamples{}, map[string]benchSamples{}, map[string]benchSamples{}
	measure := func(name string, recreate func()) {
		when := func(want watch.EventType) func() time.Time {
			return benchWhen(t, "Service "+name+" to be "+string(want), &corev1.ServiceList{},
				func(event watch.EventType, s *corev1.Service) bool { return event == want && s.Name == name }, client.InNamespace(f.Target))
		}
		deleted, added := when(watch.Deleted), when(watch.Added)
		report := benchLoad(f, name, recreate)
		failed[name] = append(failed[name], float64(report.Failed))
		// A dropped request holds the client up for longer than a refused one, so the count alone can mislead.
		gap[name] = append(gap[name], report.LongestGap.Seconds())
		absent[name] = append(absent[name], added().Sub(deleted()).Seconds()*1000)
	}
	manifest := filepath.Join(t.TempDir(), "service.yaml")
	for run := range b.runs {
		text := benchBalancer("manual", run+1, "clusterIP: "+f.Service("manual").Spec.ClusterIP)
		f.Expect(os.WriteFile(manifest, []byte(text), 0o600)).To(Succeed())
		measure("manual", func() { f.Kubectl("replace", "--force", "--filename", manifest) })
		known := f.Remediations()
		measure("ours", func() {
			f.Publish(chart(run + 1))
			f.Repaired(known...)
		})
	}
	const against = "`kubectl replace --force`"
	b.report(t, benchRow{
		name: "Service recreation, time absent", unit: "ms", ours: absent["ours"],
		against: against, baseline: absent["manual"],
	}, benchRow{
		name: "Service recreation, failed requests", ours: failed["ours"],
		against: against, baseline: failed["manual"],
	}, benchRow{name: "Service recreation, downtime", unit: "s", ours: gap["ours"], against: against, baseline: gap["manual"]})
}

func (b *bench) statefulSet(t *testing.T) {
	b.workload(t, "StatefulSet", "data-web-0", func(version int) string {
		template := fmt.Sprintf("data %s %s %dGi", provisioner.Standard, charts.RWO, version+1)
		return charts.Edited(charts.StatefulSet("web", 2, template), "args: [", "args: [-linger=1s, ")
	})
}

func (b *bench) deployment(t *testing.T) {
	b.workload(t, "Deployment", "", func(version int) string {
		writer := charts.Edited(harness.Writer("web"), "args: [", "args: [-linger=1s", "  selector: {matchLabels", "  replicas: 2\n  selector: {matchLabels")
		return charts.WithLabel(writer, "web", fmt.Sprintf("generation: v%d", version))
	})
}

// workload upgrades two replicas of "web" from one version to the next, each of which is refused.
// The client's records go to the claim, if there is one.
func (b *bench) workload(t *testing.T, kind, claim string, template func(version int) string) {
	f := fixture.New(t, harness.Helm3, harness.Options{})
	f.Install(harness.Templates(template(0)), fixture.Allow("orphan-statefulset, orphan-workload"))
	benchSettled(f, "web", 2)
	failedOver := func(upgrade func()) float64 {
		report := benchLoad(f, "web", func() {
			upgrade()
			benchSettled(f, "web", 2)
		})
		if claim != "" {
			f.Expect(report.Verify(f.ClaimDir(claim))).To(Succeed())
		}
		return float64(report.Failed)
	}
	var ours, manual benchSamples
	for run := range b.runs {
		manual.add(failedOver(func() {
			f.Kubectl("delete", kind, "web")
			f.Install(harness.Templates(template(2*run + 1)))
		}))
		known := f.Remediations()
		ours.add(failedOver(func() {
			f.Publish(harness.Templates(template(2*run + 2)))
			f.Repaired(known...)
		}))
	}
	b.report(t, benchRow{
		name: kind + " recreation, failed requests", ours: ours, against: "Delete, then upgrade", baseline: manual,
	})
}
