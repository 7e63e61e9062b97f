//go:build e2e

package actors

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

func TestAddedTemplateUnderOnDelete(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(templates ...string) harness.Chart {
		return harness.Templates(charts.Edited(charts.StatefulSet("db", 2, templates...), "podManagementPolicy: Parallel", "updateStrategy: {type: OnDelete}"))
	}
	f.Install(chart(charts.SmallData), fixture.AllowAll)
	// Helm does not wait for the pods of such a set.
	f.Kubectl("wait", "statefulset/db", "--for=jsonpath={.status.readyReplicas}=2", fixture.CLITimeout())
	blocked := f.ExpectBlocked(chart(charts.SmallData, "logs "+provisioner.Standard+" "+charts.RWO+" 1Gi"))
	f.Expect(blocked.Status.Blockers).To(ConsistOf(fixture.Advised("db", "OnDelete", "would not replace a lost pod")))

	lost := f.PodUIDs("db")["db-1"]
	f.Kubectl("delete", "pod", "db-1")
	f.WaitUntil("the lost pod to be replaced", func(g Gomega) {
		g.Expect(f.PodUIDs("db")).To(HaveKeyWithValue("db-1", Not(Equal(lost))))
	})
}

func TestKubeletKeepsImmutableContents(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	chart := func(value string) harness.Chart {
		return harness.Templates(charts.ConfigMap("settings", value),
			"apiVersion: v1\nkind: Secret\nmetadata: {name: token}\nimmutable: true\ndata: {key: {{ b64enc \""+value+"\" }}}\n")
	}
	idle := charts.ShellPodSpec("Always", charts.IdleScript)
	mounts := charts.Edited(idle, "volumeMounts: [", "volumeMounts: [{name: settings, mountPath: /settings}", "volumes: [", "volumes: [{name: settings, configMap: {name: settings}}")
	reads := charts.Edited(idle, "volumeMounts:", "envFrom: [{secretRef: {name: token}}], volumeMounts:")
	start := func(specs map[string]string) {
		for name, spec := range specs {
			f.Apply(charts.Pod(name, spec))
		}
		f.Kubectl("wait", "pods", "--all", "--for=condition=Ready", fixture.CLITimeout())
	}
	f.Install(chart("old"))
	start(map[string]string{"mounts-settings": mounts, "reads-token": reads})

	f.Publish(chart("new"))
	plan := f.Await(v1alpha1.PhaseAwaitingApproval)
	warns := func(name, pod, otherPod string) OmegaMatcher {
		return And(HaveField("Name", name), HaveField("Impact", And(fixture.Containing("A restart is not enough", pod), Not(ContainSubstring(otherPod)))))
	}
	f.Expect(plan.Status.Blockers).To(ConsistOf(warns("settings", "mounts-settings", "reads-token"), warns("token", "reads-token", "mounts-settings")))
	f.Approve(plan)
	f.Repaired()
	f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "new"))

	// The warning is true: even a new pod gets the old contents.
	start(map[string]string{"late": mounts})
	f.Expect(f.Exec("late", "cat", "/settings/key")).To(Equal("old"))
}
