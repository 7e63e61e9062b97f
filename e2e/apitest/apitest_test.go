package apitest_test

import (
	"fmt"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestMain(m *testing.M) { apitest.Main(m) }

const web = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers: [{name: web, image: web}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`

const mover = `
apiVersion: batch/v1
kind: Job
metadata: {name: %s}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {helm-remediator.dev/role: mover, job: %[1]s}}
    spec: {restartPolicy: Never, containers: [{name: mover, image: mover}]}
`

// staysAt waits for the pods to match, and sees that they stay so while the stand-ins bring up a later pod elsewhere.
func staysAt(t *testing.T, ns *apitest.Namespace, pods OmegaMatcher, filters ...apitest.Filter) {
	t.Helper()
	check := func(g Gomega) { g.Expect(ns.Pods(filters...)).To(pods) }
	ns.Eventually("the pods", check)
	later := apitest.New(t)
	later.Create(web)
	later.Eventually("a later pod to be Ready", func(g Gomega) {
		g.Expect(later.Pods()).To(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", true)))))
	})
	check(NewWithT(t))
}

func TestPodGoesAsFarAsItIsLet(t *testing.T) {
	t.Parallel()
	g, ns := NewWithT(t), apitest.New(t)
	provision, start, ready := ns.Pause(apitest.Provision), ns.Pause(apitest.Start), ns.Pause(apitest.Ready, apitest.Named("web"))
	shutDown := ns.Pause(apitest.Shutdown)
	ns.Pause(apitest.Kubelet, apitest.Named("another"))
	ns.Create(web)
	staysAt(t, ns, ConsistOf(HaveField("Spec.NodeName", "")))
	provision()
	staysAt(t, ns, ConsistOf(And(HaveField("Spec.NodeName", apitest.NodeName), HaveField("Status.Phase", corev1.PodPending))))
	start()
	staysAt(t, ns, ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", false)))))
	ready()
	staysAt(t, ns, ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(HaveField("Ready", true)))))

	claim := apitest.Get[corev1.PersistentVolumeClaim](ns, "data")
	g.Expect(ns.Client.Delete(t.Context(), claim)).To(Succeed())
	g.Expect(ns.Client.Delete(t.Context(), &ns.Pods()[0])).To(Succeed())
	staysAt(t, ns, ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
	shutDown()
	ns.Eventually("the pod and its volume to go", func(g Gomega) {
		var volumes corev1.PersistentVolumeList
		g.Expect(ns.Client.List(t.Context(), &volumes)).To(Succeed())
		g.Expect(volumes.Items).NotTo(ContainElement(HaveField("Name", claim.Spec.VolumeName)))
		g.Expect(ns.Pods()).To(BeEmpty())
	})
}

func TestMoversEndAsTheyAreTold(t *testing.T) {
	t.Parallel()
	ns := apitest.New(t)
	ended := func(phase corev1.PodPhase, message string) OmegaMatcher {
		return ConsistOf(And(HaveField("Status.Phase", phase),
			HaveField("Status.ContainerStatuses", ConsistOf(HaveField("State.Terminated.Message", message)))))
	}
	exit := ns.Pause(apitest.Exit, apitest.Movers)
	ns.Create(fmt.Sprintf(mover, "good"))
	staysAt(t, ns, ConsistOf(HaveField("Status.Phase", corev1.PodRunning)))
	exit()
	staysAt(t, ns, ended(corev1.PodSucceeded, apitest.MoverReport))

	ns.EndMoversWith(1, "full")
	ns.Create(fmt.Sprintf(mover, "bad"))
	staysAt(t, ns, ended(corev1.PodFailed, "full"), apitest.Labelled("job", "bad"))
}

func TestReleaseFailsAndIsRetried(t *testing.T) {
	t.Parallel()
	const settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, immutable: true, data: {key: %s}}\n---\n"
	for wording, edits := range map[string][]apitest.Edit{"cannot patch": nil, "server-side apply failed": {apitest.ServerSide}} {
		t.Run(wording, func(t *testing.T) {
			g, ns := NewWithT(t), apitest.New(t)
			release := ns.Install(fmt.Sprintf(settings, "kept", "a")+fmt.Sprintf(settings, "dropped", "a"), edits...)
			g.Expect(conditions.IsReady(release.Get())).To(BeTrue())

			refusal := release.FailUpgrade(fmt.Sprintf(settings, "kept", "b"))
			g.Expect(refusal).To(And(HavePrefix(wording), ContainSubstring("field is immutable")))
			hr := release.Get()
			g.Expect(conditions.GetMessage(hr, helmv2.ReleasedCondition)).To(HaveSuffix(refusal))
			g.Expect(apitest.Get[sourcev1.HelmChart](ns, "app").Status.Artifact.Revision).To(Equal(hr.Status.LastAttemptedRevision))

			release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = true })
			release.ObserveSuspension()
			g.Expect(release.Get().Status.ObservedGeneration).To(Equal(hr.Generation + 1))
			release.Update(func(hr *helmv2.HelmRelease) { hr.Spec.Suspend = false })

			g.Expect(ns.Client.Delete(t.Context(), apitest.Get[corev1.ConfigMap](ns, "kept"))).To(Succeed())
			release.Retry()
			hr = release.Get()
			g.Expect(conditions.IsReady(hr)).To(BeTrue())
			g.Expect(hr.Status.History).To(HaveExactElements(
				HaveField("Status", "deployed"), HaveField("Status", "failed"), HaveField("Status", "superseded")))
			var left corev1.ConfigMapList
			g.Expect(ns.Client.List(t.Context(), &left, client.InNamespace(ns.Name))).To(Succeed())
			g.Expect(left.Items).To(ConsistOf(HaveField("Data", HaveKeyWithValue("key", "b"))))
		})
	}
}
