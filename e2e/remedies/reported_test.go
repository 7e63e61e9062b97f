//go:build e2e

package remedies

import (
	"encoding/base64"
	"errors"
	"os"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

func TestLeftoversAndPredecessors(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		port := charts.NodePort()
		chart := func(http, env, exposed, argument string) harness.Chart {
			return harness.Templates(
				"{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{name: http, port: "+http+"}]}}",
				"{apiVersion: v1, kind: Service, metadata: {name: "+exposed+"}, spec: {type: NodePort, ports: [{port: 80, nodePort: "+port+"}]}}",
				charts.Pod("once", charts.ShellPodSpec("Never", "echo "+argument)),
				charts.Edited(charts.Workload("Deployment", "idle"), "name: shell,", "name: shell, "+env))
		}
		f.Install(chart("80", "", "old", "first"), harness.NoWait, fixture.Allow("drop-field, make-way, rerun-pod"))
		f.Kubectl("wait", "pod/once", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=2m")
		f.Kubectl("patch", "service", "a", "--type=json", "-p", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}]`)
		f.Kubectl("set", "env", "deployment/idle", "NODE=fixed")
		f.Publish(chart("9090", "env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}],", "renamed", "second"))
		f.Expect(f.Repaired().Status.Blockers).To(ConsistOf(
			And(HaveField("Name", "a"), HaveField("Remedy", v1alpha1.DropField)), And(HaveField("Name", "idle"), HaveField("Cause", ContainSubstring("kubectl-set"))),
			And(HaveField("Name", "old"), HaveField("Remedy", v1alpha1.MakeWay)), And(HaveField("Name", "once"), HaveField("Remedy", v1alpha1.RerunPod))))
		f.Expect(snapshots(f)).To(ContainSubstring(`"once.shell":"first\n"`))
	})
}

// snapshots returns all that the release's plans have stored.
func snapshots(f *fixture.Fixture) (all string) {
	var secrets corev1.SecretList
	f.Expect(harness.Client.List(f.T.Context(), &secrets, client.InNamespace(f.Namespace), client.HasLabels{v1alpha1.ReleaseLabel})).To(Succeed())
	for _, secret := range secrets.Items {
		content, err := release.Gunzip(secret.Data["content.json.gz"])
		f.Expect(err).NotTo(HaveOccurred())
		all += string(content)
	}
	return all
}

func TestFailedHookIsDeleted(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		chart := func(script string) harness.Chart {
			return harness.Templates(charts.Service("web"), charts.Hook("migrate", script))
		}
		f.Install(chart("true"), fixture.Allow("delete-hook"))
		f.Publish(chart("echo no database; false"))
		f.WaitStalled()
		f.ExpectSteady("no plan for a hook that has had its run", func(g Gomega) { g.Expect(f.Remediations()).To(BeEmpty()) })
		f.Publish(chart("true"))
		f.Expect(f.Repaired().Status.Remedies).To(Equal("delete-hook"))
		f.Expect(snapshots(f)).To(ContainSubstring(`no database\n"`))
	})
}

// Helm takes the old Job's failure for the new one's.
func TestUnchangedHookUnderServerSideApply(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, harness.Helm4, harness.Options{})
	chart := harness.Templates(harness.Claim("data", provisioner.Shared, charts.RWX, "1Gi"), charts.Hook("migrate", "test -e /data/up", "data"))
	f.Install(chart, harness.NoWait, fixture.Allow("delete-hook"))
	f.Publish(chart)
	f.WaitStalled()
	f.Expect(os.WriteFile(f.ClaimDir("data")+"/up", nil, 0o644)).To(Succeed())
	f.Publish(chart)
	f.Repaired()
}

func storedVersionIsDropped(f *fixture.Fixture, chart func(definition string) harness.Chart, edits ...harness.Edit) {
	f.Install(chart(charts.Widgets(f.Target, "v1beta1")), append(edits, f.AsAdmin(), fixture.Allow("trim-stored-versions"))...)
	f.Kubectl("wait", "--for=condition=Established", "crd/"+f.WidgetsName())
	f.Apply(charts.Widget(f.Target, "v1beta1", "a"))
	f.Publish(chart(charts.Widgets(f.Target, "v1beta1", "v1")))
	f.WaitReady()
	f.Publish(chart(charts.Widgets(f.Target, "v1")))
	f.Repaired()
	f.Expect(f.Kubectl("get", "--raw", "/apis/"+f.Target+".example.com/v1/widgets")).To(ContainSubstring(`"zone":"a"`))
}

func TestStoredVersionIsDropped(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		storedVersionIsDropped(f, func(definition string) harness.Chart { return harness.Templates(definition) })
	})
}

func TestListedKindIsRecreated(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.DefineWidgets()
		fixture.StartController(f.T, harness.ControllerConfig(f.T, v1alpha1.Component), f.OwnOptions(f.RecreatingWidgets))
		f.Install(harness.Templates(charts.Widget(f.Target, "v1", "a")), f.AsAdmin(), f.OwnShard(), fixture.Allow("recreate-custom"))
		f.Publish(harness.Templates(charts.Widget(f.Target, "v1", "b")))
		f.Repaired()
	})
}

func TestOrphanIsAdopted(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		f.Install(harness.Templates(charts.Service("web")), fixture.Allow("adopt-object"), func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.DisableTakeOwnership = true })
		f.Apply(charts.ConfigMap("found", "a"))
		f.Publish(harness.Templates(charts.Service("web"), charts.ConfigMap("found", "a")))
		f.Expect(f.Repaired().Status.Remedies).To(Equal("adopt-object"))
	})
}

func TestVolumeNameIsLookedUp(t *testing.T) {
	fixture.UnderBothHelms(t, harness.Options{}, func(f *fixture.Fixture) {
		chart := func(mode string) harness.Chart {
			return harness.Templates(harness.Writer("web", "data"), charts.SharedClaim("data", mode)+
				"{{- with lookup \"v1\" \"PersistentVolumeClaim\" .Release.Namespace \"data\" }}\n  volumeName: {{ .spec.volumeName }}\n{{- end }}\n")
		}
		f.Install(chart(charts.RWO), fixture.Allow("migrate-pvc"))
		before := f.Baseline().Hammer("web", "data")
		f.Publish(chart(charts.RWX))
		f.Repaired()
		before.Intact()
	})
}

// The stand-in has no drift detection, no feature gates, no post-renderers and no policy for a chart's crds folder.
func needRealFlux(t *testing.T) {
	if os.Getenv("HELM_CONTROLLER_BIN") == "" {
		t.Skip("needs HELM_CONTROLLER_BIN")
	}
}

func withRealFlux(t *testing.T) *fixture.Fixture {
	needRealFlux(t)
	return fixture.UnderOneHelm(t, harness.Options{})
}

func TestStoredVersionInTheCRDsFolder(t *testing.T) {
	f := withRealFlux(t)
	storedVersionIsDropped(f, func(definition string) harness.Chart {
		dir := t.TempDir()
		f.Expect(errors.Join(os.Mkdir(dir+"/crds", 0o755), os.WriteFile(dir+"/crds/widgets.yaml", []byte(definition), 0o644))).To(Succeed())
		return harness.Chart{Dir: dir, Templates: []string{charts.Service("web")}}
	}, func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.CRDs = helmv2.CreateReplace })
}

func TestDriftDetectionIsRefused(t *testing.T) {
	f := withRealFlux(t)
	f.Install(harness.Templates(charts.ConfigMap("settings", "a")), fixture.AllowAll, func(hr *helmv2.HelmRelease) {
		hr.Spec.DriftDetection = &helmv2.DriftDetection{Mode: helmv2.DriftDetectionEnabled}
	})
	theirs := harness.Object[corev1.ConfigMap](f.Release, "settings")
	f.Expect(harness.Client.Delete(t.Context(), theirs)).To(Succeed())
	theirs.ObjectMeta = metav1.ObjectMeta{Namespace: theirs.Namespace, Name: theirs.Name, Labels: theirs.Labels, Annotations: theirs.Annotations}
	theirs.Data["key"] = "b"
	f.Expect(harness.Client.Create(t.Context(), theirs)).To(Succeed())
	f.Annotate("reconcile.fluxcd.io/requestedAt", "now")
	f.AwaitEvent(v1alpha1.ReasonPlanWaiting, "is for failed upgrades")
	f.Approve(f.Await(v1alpha1.PhaseAwaitingApproval))
	f.Repaired()
	f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "a"))
}

func TestPendingUpgradeIsLeftToFlux(t *testing.T) {
	f := withRealFlux(t)
	f.Install(harness.Templates(charts.Service("web")), fixture.AllowAll)
	record := harness.Object[corev1.Secret](f.Release, "sh.helm.release.v1."+f.Name+".v1")
	zipped, err := base64.StdEncoding.DecodeString(string(record.Data["release"]))
	f.Expect(err).NotTo(HaveOccurred())
	text, err := release.Gunzip(zipped)
	f.Expect(err).NotTo(HaveOccurred())
	text = []byte(strings.NewReplacer(`"status":"deployed"`, `"status":"pending-upgrade"`, `"version":1,`, `"version":2,`).Replace(string(text)))
	record.ObjectMeta = metav1.ObjectMeta{Namespace: record.Namespace, Name: strings.TrimSuffix(record.Name, "1") + "2", Labels: record.Labels}
	record.Labels["status"], record.Labels["version"], record.Data["release"] = "pending-upgrade", "2", base64.StdEncoding.AppendEncode(nil, text)
	f.Expect(harness.Client.Create(t.Context(), record)).To(Succeed())
	f.Publish(harness.Templates(charts.Service("web"), charts.Service("more")))
	f.WaitReady()
	f.Expect(f.Get().Status.History.Latest().Version).To(Equal(3))
	f.Expect(f.Remediations()).To(BeEmpty())
}
