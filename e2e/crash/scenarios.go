// Package crash stops the controller in the middle of a plan. Other topics may reuse its scenarios.
package crash

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// Scenario is an upgrade that needs a plan.
type Scenario struct {
	Name     string
	Helm     harness.Helm
	From, To harness.Chart
	Allow    string
	Edits    []harness.Edit
	// Prepare comes after the install, before the controller starts. It may change To.
	Prepare func(*fixture.Fixture, *Scenario)
	// Begin, if set, starts the plan in the place of publishing To. Revisions is how many Helm then adds.
	Begin     func(*fixture.Fixture)
	Revisions int
	// Rebinds lists the test cluster's provisioner in --rebind-drivers.
	Rebinds bool
	// Snapshots has the cluster offer fixture.ThinClass.
	Snapshots bool
	// Load is a writer's Service, followed by its claims.
	Load []string
	// Moves are the new names of the claims that get one.
	Moves map[string]string
	// KeepsPodsOf is the label app of pods that must run throughout.
	KeepsPodsOf string
	// Meddle is the crasher's. It sends the plan back, to end as EndsAs.
	Meddle func(context.Context, *fixture.Fixture, *fixture.Write) (*http.Response, error)
	EndsAs v1alpha1.Phase
	Check  func(*fixture.Fixture)
}

// Scenarios lists all of them. A scenario's place decides its sample of crashes, so a new one goes last.
func Scenarios() []Scenario {
	tiered := func(tier string) harness.Chart {
		web := charts.Edited(harness.Writer("web"), "abels: {app: web}", "abels: {app: web, tier: "+tier+"}")
		return harness.Templates(web)
	}
	selecting := func(tier string) harness.Chart {
		return harness.Templates(charts.Edited(harness.Writer("web"), "{app: web}", "{app: web, tier: "+tier+"}"))
	}
	recreate := charts.Edited(charts.Workload("Deployment", "idle"), "spec:\n  selector:", "spec:\n  strategy: {type: Recreate}\n  selector:")
	serving := func(port string) string {
		return charts.Edited(charts.Service("peers"), "port: 80", "name: http, port: "+port)
	}
	onOldClaim := func(f *fixture.Fixture) {
		f.Expect(f.Claim("data").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteOnce))
	}
	return []Scenario{{
		Name: "statefulset-claims", Allow: "orphan-statefulset, migrate-pvc", Edits: []harness.Edit{fixture.MigrateClaims},
		From: harness.Templates(charts.StatefulSet("db", 2, charts.SmallData)), To: harness.Templates(charts.StatefulSet("db", 2, charts.LargeData)),
		Load: []string{"db", "data-db-0"},
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Backups).To(HaveLen(2))
			for _, claim := range []string{"data-db-0", "data-db-1"} {
				f.Expect(f.Claim(claim).Status.Capacity.Storage().String()).To(Equal("2Gi"))
			}
		},
	}, {
		Name: "migrate-pvc", Allow: "migrate-pvc", Load: []string{"web", "data"},
		From: charts.Data(provisioner.Shared, charts.RWO), To: charts.Data(provisioner.Shared, charts.RWX),
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Backups).To(HaveLen(1))
			f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
		},
	}, {
		Name: "back-from-abort", Allow: "migrate-pvc, recreate-service", Load: []string{"web", "data"},
		From: charts.Data(provisioner.Shared, charts.RWO, charts.Service("peers")), To: charts.Data(provisioner.Shared, charts.RWX, charts.Service("peers", charts.Headless)),
		Meddle: abortBefore("Cut over"), EndsAs: v1alpha1.PhaseAborted,
		Check: func(f *fixture.Fixture) {
			onOldClaim(f)
			f.Expect(f.Service("peers").Spec.ClusterIP).NotTo(Equal("None"))
			f.Expect(f.Story()).To(ContainElements(fixture.Containing("Gave volume"), fixture.Containing("peers back from its snapshot")))
		},
	}, {
		Name: "back-from-cut-over", Allow: "migrate-pvc", Load: []string{"web", "data"},
		From: charts.Data(provisioner.Shared, charts.RWO), To: charts.Data(provisioner.Shared, charts.RWX),
		Meddle: refuseNewClaim, EndsAs: v1alpha1.PhaseFailed,
		Check: func(f *fixture.Fixture) {
			onOldClaim(f)
			f.Expect(f.Story()).To(ContainElement(fixture.Containing("data back from its snapshot")))
		},
	}, {
		Name: "rebind-pvc", Allow: "rebind-pvc", Rebinds: true, Load: []string{"web", "data"},
		From: charts.Data(provisioner.Shared, charts.RWO), To: charts.Data(provisioner.Shared, charts.RWX),
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Backups).To(BeEmpty())
			f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
		},
	}, {
		Name: "orphan-statefulset", Allow: "orphan-statefulset", Load: []string{"db", "data-db-0"}, KeepsPodsOf: "db",
		From: harness.Templates(charts.StatefulSet("db", 1, charts.SmallData), charts.StatefulSet("cache", 1)),
		To: harness.Templates(charts.WithLabel(charts.StatefulSet("db", 1, charts.LargeData), "db", "tier: db"),
			charts.Edited(charts.StatefulSet("cache", 1), "serviceName: cache", "serviceName: peers")),
		Check: func(f *fixture.Fixture) {
			f.Expect(f.StatefulSet("db").Spec.Selector.MatchLabels).To(HaveKeyWithValue("tier", "db"))
			f.Expect(harness.Object[corev1.Pod](f.Release, "cache-0").Spec.Subdomain).To(Equal("peers"))
		},
	}, {
		Name: "orphan-workload", Allow: "orphan-workload", From: tiered("old"), To: tiered("new"), KeepsPodsOf: "web",
		Check: func(f *fixture.Fixture) {
			var replicaSets appsv1.ReplicaSetList
			f.List(&replicaSets)
			f.Expect(replicaSets.Items).To(ConsistOf(HaveField("OwnerReferences", HaveLen(1))))
			f.Expect(f.Pods(nil)).To(ConsistOf(And(HaveField("Labels", HaveKeyWithValue("tier", "new")), HaveField("OwnerReferences", HaveLen(1)))))
		},
	}, {
		Name: "rerun-job", Allow: "rerun-job",
		From: harness.Templates(charts.Job("setup", "echo first")), To: harness.Templates(charts.Job("setup", "echo second")),
		Check: func(f *fixture.Fixture) {
			f.WaitUntil("the new Job to have run once", func(g Gomega) {
				g.Expect(f.Pods(nil)).To(ConsistOf(HaveField("Status.Phase", corev1.PodSucceeded)))
			})
			f.Expect(f.Logs("job/setup")).To(ContainSubstring("second"))
		},
	}, {
		Name: "switch-strategy", Allow: "switch-strategy", Helm: harness.Helm4, KeepsPodsOf: "idle",
		From: harness.Templates(charts.Workload("Deployment", "idle")), To: harness.Templates(recreate),
		Check: func(f *fixture.Fixture) {
			f.Expect(harness.Object[appsv1.Deployment](f.Release, "idle").Spec.Strategy.Type).To(Equal(appsv1.RecreateDeploymentStrategyType))
		},
	}, {
		Name: "recreate-service", Allow: "recreate-service", Helm: harness.Helm4,
		From: harness.Templates(charts.Service("peers")), To: harness.Templates(charts.Service("peers", charts.Headless)),
		Check: func(f *fixture.Fixture) { f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal("None")) },
	}, {
		Name: "recreate-object", Allow: "recreate-object",
		From: harness.Templates(charts.ConfigMap("settings", "a")), To: harness.Templates(charts.ConfigMap("settings", "b")),
		Check: func(f *fixture.Fixture) {
			f.Expect(harness.Object[corev1.ConfigMap](f.Release, "settings").Data).To(HaveKeyWithValue("key", "b"))
		},
	}, {
		Name: "drop-field-and-make-way", Allow: "drop-field, make-way", From: harness.Templates(serving("80")),
		Prepare: func(f *fixture.Fixture, s *Scenario) {
			port := charts.NodePort()
			f.Publish(harness.Templates(serving("80"), charts.Exposed("old", port)))
			f.WaitReady()
			f.Kubectl("patch", "service/peers", "--type=json", "--patch", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}]`)
			s.To = harness.Templates(serving("90"), charts.Exposed("new", port))
		},
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Service("peers").Spec.Ports).To(ConsistOf(HaveField("Port", int32(90))))
			f.Expect(f.Service("new").Spec.Type).To(Equal(corev1.ServiceTypeNodePort))
		},
	}, {
		Name: "delete-hook", Allow: "delete-hook",
		From: harness.Templates(charts.Service("peers")), To: harness.Templates(charts.Service("peers"), charts.Hook("migrate", "echo second")),
		Prepare: func(f *fixture.Fixture, _ *Scenario) {
			f.Apply(charts.Hook("migrate", "echo first"))
			f.Kubectl("wait", "job/migrate", "--for=condition=Complete", "--timeout="+harness.Timeout.String())
		},
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Story()).To(ContainElement(fixture.Containing("kept the end of its log")))
		},
	}, {
		// The rollback gives the Service its old selector back, so the plan has to move it along with the pods.
		Name: "orphan-workload-service", From: selecting("old"), KeepsPodsOf: "web",
		Prepare: func(f *fixture.Fixture, _ *Scenario) {
			f.Publish(selecting("new"), func(hr *helmv2.HelmRelease) {
				hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{RemediateLastFailure: new(true)}
			})
			f.WaitStalled()
			f.Expect(f.Service("web").Spec.Selector).To(HaveKeyWithValue("tier", "old"))
		},
		Begin: func(f *fixture.Fixture) {
			// The event's words depend on whether the consent is there before it.
			f.AwaitEvent(v1alpha1.ReasonPlanReady)
			f.Update(fixture.Allow("orphan-workload"))
		},
		Revisions: 1,
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Steps).To(ContainElement(And(
				HaveField("ID", HaveSuffix("/Service/"+f.Target+"/web")), HaveField("State", v1alpha1.StepDone))))
			f.Expect(f.Service("web").Spec.Selector).To(HaveKeyWithValue("tier", "new"))
		},
	}, {
		Name: "restore-vacant", Allow: "migrate-pvc", From: charts.Data(provisioner.Shared, charts.RWO), Prepare: migrateAndLoseClaim,
		Begin: func(f *fixture.Fixture) {
			backup := f.Remediations()[0].Status.Backups[0].Name
			f.Expect(f.CLI("", "backup", "restore", backup, "--yes", "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0))
		},
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[1].Status.Backups).To(BeEmpty())
			f.Expect(os.ReadFile(filepath.Join(f.ClaimDir("data"), "state"))).To(BeEquivalentTo("before"))
		},
	}, {
		Name: "expand-pvc", Allow: "orphan-statefulset, expand-pvc", Load: []string{"db", "data-db-0"}, KeepsPodsOf: "db",
		From: growing("1Gi"), To: growing("2Gi"), Check: expectGrown,
	}, {
		Name: "lagging-claims", Allow: "orphan-statefulset", Load: []string{"db", "data-db-0"}, KeepsPodsOf: "db",
		From: growing("1Gi"), Prepare: repairWithoutClaims, Check: expectGrown,
		Begin: func(f *fixture.Fixture) {
			f.Update(harness.Annotation(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsExpand), fixture.Allow("expand-pvc"))
		},
	}, {
		Name: "set-aside-and-retry", Allow: "migrate-pvc", Edits: []harness.Edit{fixture.WindowIn(5 * time.Hour)},
		From: harness.Templates(charts.SharedClaim("data", charts.RWO)), Begin: waitThroughAbortAndCommit, Revisions: 5,
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
			f.WaitUntil("the finalizer to go", func(g Gomega) { g.Expect(f.Get().Finalizers).NotTo(ContainElement(v1alpha1.StagingFinalizer)) })
		},
	}, {
		Name: "move-claim", Allow: "move-claim, orphan-workload", Edits: []harness.Edit{fixture.Moving("data=app")}, Moves: map[string]string{"data": "app"}, Load: []string{"web", "app"},
		From: charts.Data(provisioner.Shared, charts.RWO), Prepare: stallAtRenamedClaim,
		Begin: func(*fixture.Fixture) {}, Revisions: 1,
		Check: func(f *fixture.Fixture) { f.Expect(f.Story()).To(ContainElement(fixture.Containing("Handed volume"))) },
	}, {
		Name: "move-claim-copied", Allow: "move-claim, orphan-statefulset", Load: []string{"db", "store-db-0"},
		Edits: []harness.Edit{fixture.Moving("data-db-0=store-db-0")}, Moves: map[string]string{"data-db-0": "store-db-0"},
		From: harness.Templates(charts.StatefulSet("db", 1, charts.SmallData)),
		// The controller would otherwise arm the move.
		Prepare: func(f *fixture.Fixture, _ *Scenario) {
			f.Publish(harness.Templates(charts.StatefulSet("db", 1, strings.Replace(charts.LargeData, "data", "store", 1))))
			f.WaitStalled()
		},
		Begin: func(*fixture.Fixture) {}, Revisions: 1,
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Backups).To(ConsistOf(HaveField("Claim", "store-db-0")))
		},
	}, {
		Name: "move-claim-armed", Helm: harness.Helm4, Allow: "move-claim", Moves: map[string]string{"data": "app"}, Load: []string{"web", "app"},
		From: charts.Data(provisioner.Shared, charts.RWO),
		Begin: func(f *fixture.Fixture) {
			f.Update(fixture.Moving("data=app"))
			f.Repaired()
			f.Publish(harness.Templates(charts.SharedClaim("app", charts.RWO), harness.Writer("web", "app")))
			f.WaitReady()
		},
		Revisions: 1,
		Check:     func(f *fixture.Fixture) { f.Expect(f.Story()).To(ContainElement(fixture.Containing("Handing volume"))) },
	}, {
		Name: "delete-stuck-pod", Allow: "delete-stuck-pod", From: harness.Templates(charts.Workload("StatefulSet", "db")),
		Prepare: func(f *fixture.Fixture, s *Scenario) {
			f.LeavePodStuck()
			f.Publish(s.From, fixture.BriefWait)
			f.WaitStalled()
		},
		Begin: func(*fixture.Fixture) {}, Revisions: 1,
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Story()).To(ContainElement(fixture.Containing("Deleted Pod", "/db-0")))
		},
	}, {
		Name: "retry-release", Allow: "retry-release", From: harness.Templates(charts.Service("peers")),
		Prepare: func(f *fixture.Fixture, _ *Scenario) {
			f.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
			f.WaitStalled()
			f.Kubectl("delete", "service", "peers")
		},
		Begin: func(*fixture.Fixture) {}, Revisions: 1,
		Check: func(f *fixture.Fixture) { f.Expect(f.Service("peers").Spec.ClusterIP).To(Equal("None")) },
	}, {
		Name: "snapshot-copy", Allow: "migrate-pvc", Snapshots: true, Load: []string{"web", "data"},
		From: charts.Data(fixture.ThinClass, charts.RWO), To: charts.Data(provisioner.Shared, charts.RWX),
		Check: func(f *fixture.Fixture) {
			f.Expect(f.Remediations()[0].Status.Backups).To(HaveLen(1))
			f.Expect(f.Claim("data").Status.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
			f.Expect(f.Story()).To(ContainElement(HavePrefix(v1alpha1.ReasonSnapshotTaken)))
		},
	}, {
		Name: "back-from-snapshot", Allow: "migrate-pvc", Snapshots: true, Load: []string{"web", "data"},
		From: charts.Data(fixture.ThinClass, charts.RWO), To: charts.Data(provisioner.Shared, charts.RWX),
		Meddle: abortBefore("Copy and verify the snapshot"), EndsAs: v1alpha1.PhaseAborted,
		Check: func(f *fixture.Fixture) {
			onOldClaim(f)
			f.Expect(f.Story()).To(ContainElement(fixture.Containing("from the snapshot of data")))
		},
	}}
}

// stallAtRenamedClaim waits until the claim that the failed upgrade has made has its volume, so that each run has the same plan.
func stallAtRenamedClaim(f *fixture.Fixture, _ *Scenario) {
	f.Publish(harness.Templates(charts.SharedClaim("app", charts.RWO), charts.WithLabel(harness.Writer("web", "app"), "web", "tier: front")))
	f.WaitStalled()
	f.Kubectl("wait", "pvc/app", "--for=jsonpath={.status.phase}=Bound", "--timeout="+harness.Timeout.String())
}

func growing(size string) harness.Chart {
	return harness.Templates(charts.StatefulSet("db", 2, charts.GrowingData(size)))
}

func expectGrown(f *fixture.Fixture) {
	for _, claim := range []string{"data-db-0", "data-db-1"} {
		f.Expect(f.Claim(claim).Status.Capacity.Storage().String()).To(Equal("2Gi"))
		f.Expect(f.Story()).To(ContainElement(fixture.Containing(claim + " has grown to 2Gi")))
	}
}

// repairWithoutClaims leaves a Ready release whose claims are smaller than their template.
func repairWithoutClaims(f *fixture.Fixture, _ *Scenario) {
	stop := fixture.StartController(f.T, harness.ControllerConfig(f.T, v1alpha1.Component), f.OwnOptions())
	defer stop()
	f.Publish(growing("2Gi"), harness.Annotation(v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.ClaimsKeep))
	f.Repaired()
	f.ExpectNoLeftovers()
}

// waitThroughAbortAndCommit has one plan remove the copy that it has kept, and the next go on from its own.
// Helm fails at first, after each of the two holds and for the commit.
func waitThroughAbortAndCommit(f *fixture.Fixture) {
	wide := harness.Templates(charts.SharedClaim("data", charts.RWX))
	f.Publish(wide)
	f.AwaitAside()
	f.Expect(f.CLI("", "abort", f.Name, "--wait", fixture.CLITimeout())).To(fixture.ExitsWith(0, "Everything was put back"))
	f.Expect(f.CLI("", "retry", f.Name, "--yes")).To(fixture.ExitsWith(0, "which is allowed"))
	f.AwaitAside()
	f.Publish(wide)
	f.WaitStalled()
	f.Update(fixture.WindowIn(0))
}

// migrateAndLoseClaim leaves a backup claim, and no claim "data".
func migrateAndLoseClaim(f *fixture.Fixture, _ *Scenario) {
	stop := fixture.StartController(f.T, harness.ControllerConfig(f.T, v1alpha1.Component), f.OwnOptions())
	defer stop()
	f.Expect(os.WriteFile(filepath.Join(f.ClaimDir("data"), "state"), []byte("before"), 0o644)).To(Succeed())
	f.Publish(charts.Data(provisioner.Shared, charts.RWX))
	f.Repaired()
	f.ExpectNoLeftovers()
	f.Kubectl("delete", "pvc", "data", "--wait=false")
	f.Kubectl("delete", "pod", "--all")
	f.Kubectl("delete", "pvc", "data", "--ignore-not-found")
}

// abortBefore sets spec.abort at the last moment, so that the write which would begin a step meets a conflict.
func abortBefore(step string) func(context.Context, *fixture.Fixture, *fixture.Write) (*http.Response, error) {
	return func(ctx context.Context, f *fixture.Fixture, w *fixture.Write) (*http.Response, error) {
		if !w.Begins(step) {
			return nil, nil
		}
		rem := &v1alpha1.Remediation{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: w.Text("metadata", "name")}}
		return nil, harness.Client.Patch(ctx, rem, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"abort":true}}`)))
	}
}

// refuseNewClaim answers as a webhook would that lets the dry run pass, once the old claim has been deleted.
func refuseNewClaim(_ context.Context, _ *fixture.Fixture, w *fixture.Write) (*http.Response, error) {
	modes, _, _ := unstructured.NestedStringSlice(w.Body, "spec", "accessModes")
	if w.Method != http.MethodPost || w.Target != "persistentvolumeclaims/data" || !slices.Contains(modes, charts.RWX) {
		return nil, nil
	}
	status := apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "data", errors.New("a policy says no")).Status()
	status.APIVersion, status.Kind = "v1", "Status"
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(http.StatusForbidden)
	err := json.NewEncoder(answer).Encode(status)
	return answer.Result(), err
}
