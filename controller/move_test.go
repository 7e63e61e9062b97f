package controller

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var (
	allowMoves = apitest.Annotation(v1alpha1.AllowAnnotation, "move-claim, orphan-workload, orphan-statefulset, recreate-service")

	// webAsSet is the Deployment of exclusiveClaim as a StatefulSet, whose claim is data-web-0.
	webAsSet = remedytest.Workload("StatefulSet", "web", "old", remedytest.Templates(apitest.Standard, "1Gi", "data"))
)

// setWithTemplate returns a StatefulSet of two replicas that mount a template's claims under its name.
func setWithTemplate(name, size string) string {
	return strings.Replace(remedytest.Workload("StatefulSet", "db", "old", "replicas: 2, "+remedytest.Templates(apitest.Standard, size, name)),
		"image: main", fmt.Sprintf("image: main, volumeMounts: [{name: %s, mountPath: /%[1]s}]", name), 1)
}

// moveRig is a release with the volumes that its claims had at first.
type moveRig struct {
	*rig
	volumes map[string]string
}

func installForMove(t *testing.T, manifest string, edits ...apitest.Edit) moveRig {
	return installOn(newRig(t), manifest, edits...)
}

func installOn(r *rig, manifest string, edits ...apitest.Edit) moveRig {
	r.release = r.ns.Install(manifest, edits...)
	r.ns.Settle()
	m := moveRig{r, map[string]string{}}
	for _, claim := range m.claims() {
		m.volumes[claim.Name] = claim.Spec.VolumeName
	}
	return m
}

func (m moveRig) claims() []corev1.PersistentVolumeClaim {
	var claims corev1.PersistentVolumeClaimList
	m.list(&claims)
	return claims.Items
}

func (m moveRig) claimNamed(name string) *corev1.PersistentVolumeClaim {
	return apitest.Get[corev1.PersistentVolumeClaim](m.ns, name)
}

func (m moveRig) volumeOf(claim string) *corev1.PersistentVolume {
	return apitest.Get[corev1.PersistentVolume](m.ns, m.claimNamed(claim).Spec.VolumeName)
}

// stall fails an upgrade, and waits until the claims that it has made have their volumes.
func (m moveRig) stall(manifest string, newClaims ...string) {
	m.release.FailUpgrade(manifest)
	m.ns.Eventually("the new claims", func(g Gomega) {
		for _, name := range newClaims {
			g.Expect(m.claims()).To(ContainElement(And(HaveField("Name", name), HaveField("Status.Phase", corev1.ClaimBound))))
		}
	})
}

// runsOn makes passes until the only pod that has started is on a claim with that volume.
func (m moveRig) runsOn(claim, volume string) {
	m.t.Helper()
	m.ns.Eventually("the application to run on "+claim, func(g Gomega) {
		m.reconcile()
		g.Expect(m.claimNamed(claim)).To(And(HaveField("Spec.VolumeName", volume), HaveField("Status.Phase", corev1.ClaimBound)))
		var started []string
		for _, pod := range m.ns.Pods() {
			if pod.Spec.NodeName != "" {
				started = append(started, fmt.Sprint(pod.Status.Phase, " ", pvc.VolumeFor(&pod.Spec, claim) != ""))
			}
		}
		g.Expect(started).To(ConsistOf("Running true"))
	})
}

// expectOver makes passes until nothing is left of the moves, and the namespace has just these claims, with these volumes.
func (m moveRig) expectOver(want map[string]string) {
	m.t.Helper()
	m.ns.Eventually("the moves to be over", func(g Gomega) {
		m.reconcile()
		g.Expect(m.release.Get().Annotations).NotTo(HaveKey(v1alpha1.MovingAnnotation))
		got := map[string]string{}
		for _, claim := range m.claims() {
			got[claim.Name] = claim.Spec.VolumeName
		}
		g.Expect(got).To(Equal(want))
	})
	m.ns.Settle()
	for _, claim := range m.claims() {
		m.Expect(claim.OwnerReferences).NotTo(ContainElement(HaveField("Kind", "PersistentVolume")))
		m.Expect(claim.Annotations).NotTo(Or(HaveKey(v1alpha1.MoveAnnotation), HaveKey(v1alpha1.ResourcePolicyAnnotation), HaveKey("helm.sh/resource-policy")))
		m.Expect(m.volumeOf(claim.Name)).To(And(HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete),
			HaveField("Spec.ClaimRef.UID", claim.UID), HaveField("Annotations", Not(HaveKey(HavePrefix("helm-remediator.dev/"))))))
	}
}

func TestVolumeIsHandedToTheRenamedClaim(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		m := installForMove(t, exclusiveClaim, allowOrphans, method)
		m.stall(renamedClaim, "app")
		m.Expect(m.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying(v1alpha1.MoveClaimsAnnotation+`: "data=app"`)))

		m.release.Update(remedytest.Moving("data=app"))
		plan := m.reconcile()
		m.Expect(plan).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Remedies", "move-claim,orphan-workload"), HaveField("StartsEmpty", false)))
		m.expectOnlyRecords()
		m.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, plan.PlanID))
		m.start()
		m.until(inStage(v1alpha1.StageVerifying))
		m.runsOn("app", m.volumes["data"])
		m.Expect(m.volumeOf("app").Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain), "a rollback may still come")
		m.Expect(m.succeed().Backups).To(BeEmpty())
		m.expectOver(map[string]string{"app": m.volumes["data"]})
		m.Expect(apitest.Get[appsv1.Deployment](m.ns, "web").Spec.Template.Spec.Volumes).To(ConsistOf(HaveField("Name", "app")))
	})
}

func TestVolumeThatDoesNotFitIsCopiedAndKept(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves, remedytest.Moving("data=app"))
	wider := strings.Replace(renamedClaim, "ReadWriteOnce", "ReadWriteMany", 1)
	m.stall(wider, "app")
	m.start()
	m.until(inStage(v1alpha1.StageVerifying))
	copied := m.claimNamed("app").Spec.VolumeName
	m.runsOn("app", copied)

	// The old name leads to the copy too, so a rollback loses no write.
	m.release.TimeOut(wider)
	status := m.runToItsEnd()
	m.Expect(status.Backups).To(ConsistOf(HaveField("Claim", "app")))
	m.Expect(m.claim().Spec.VolumeName).To(Equal(copied))
	m.release.Retry()
	backup := status.Backups[0].Name
	m.expectOver(map[string]string{"app": copied, backup: m.volumes["data"]})
	m.Expect(m.volumeOf("app").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	m.Expect(m.claimNamed(backup).Annotations).To(HaveKeyWithValue(v1alpha1.ClaimAnnotation, "app"))
	m.Expect(pvc.CarriesOn(m.claimNamed("app"), m.claimNamed(backup), nil)).To(BeTrue())
}

func TestVolumeFollowsARollbackAndTheNextAttempt(t *testing.T) {
	m := installForMove(t, exclusiveClaim+withAddress, allowMoves, remedytest.Moving("data=data-web-0"), apitest.ServerSide)
	m.stall(webAsSet+headless, "data-web-0")
	m.start()
	m.until(inStage(v1alpha1.StageVerifying))
	m.runsOn("data-web-0", m.volumes["data"])

	m.release.TimeOut(webAsSet + headless)
	m.Expect(m.runToItsEnd()).To(inPhase(v1alpha1.PhaseFailed))
	m.Expect(m.ns.Client.Delete(t.Context(), m.service())).To(Succeed())
	m.release.RollBack()
	m.restart()
	m.runsOn("data", m.volumes["data"])

	m.Expect(m.ns.Client.Delete(t.Context(), m.service())).To(Succeed())
	m.release.Retry()
	m.runsOn("data-web-0", m.volumes["data"])
	m.expectOver(map[string]string{"data-web-0": m.volumes["data"]})
}

func TestEachReplicaFollowsItsRenamedTemplate(t *testing.T) {
	const moves = "data-db-0=store-db-0, data-db-1=store-db-1"
	m := installForMove(t, setWithTemplate("data", "1Gi"), allowMoves)
	m.stall(setWithTemplate("store", "1Gi"))
	m.Expect(m.reconcile()).To(And(HaveField("StartsEmpty", true), HaveField("Warnings", ContainElement(ContainSubstring(fmt.Sprintf("%q", moves))))))

	m.release.Update(remedytest.Moving(moves))
	m.start()
	second := m.ns.Pods(apitest.Named("db-1"))[0].UID
	ready := m.ns.Pause(apitest.Ready, apitest.Named("db-0"))
	m.until(saying("pod db-0 to be ready before another replica stops"))
	m.Expect(m.ns.Pods(apitest.Named("db-1"))).To(ConsistOf(And(HaveField("UID", second), HaveField("DeletionTimestamp", BeNil()))))
	m.Expect(m.ns.Pods(apitest.Named("db-0"))[0].Spec.Containers[0].VolumeMounts).To(
		ContainElement(corev1.VolumeMount{Name: "store", MountPath: "/data"}), "the old container finds its data where it was")
	ready()
	m.succeed()
	m.expectOver(map[string]string{"store-db-0": m.volumes["data-db-0"], "store-db-1": m.volumes["data-db-1"]})
}

func TestAbortedMoveLeavesNothing(t *testing.T) {
	m := installForMove(t, setWithTemplate("data", "1Gi"), allowMoves, remedytest.Moving("data-db-0=store-db-0, data-db-1=store-db-1"))
	m.stall(setWithTemplate("store", "2Gi"))
	m.start()
	finish := m.runToCopy("data-db-0", "final")
	m.release.Update(remedytest.Moving(""))
	m.reconcile()
	finish()
	m.Expect(m.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseAborted), saying("consent to move claim data-db-0 to store-db-0 was withdrawn. Everything was put back")))
	m.expectOver(m.volumes)
}

func TestNewClaimWithDataIsReplacedOnlyIfThatIsAccepted(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves, remedytest.Moving("data=app"))
	m.stall(renamedClaim, "app")
	pods, taken := m.ns.Pods(), m.claimNamed("app")
	m.ns.EndMoversWith(1, `{"files":0,"bytes":0,"error":"it holds \"orders.db\""}`)
	m.start()
	m.Expect(m.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseFailed), saying("orders.db"), saying(v1alpha1.AcceptDeletionAnnotation), saying("Everything was put back")))
	m.expectOver(map[string]string{"data": m.volumes["data"], "app": taken.Spec.VolumeName})
	m.Expect(m.ns.Pods()).To(ConsistOf(HaveField("UID", pods[0].UID)), "the application was not stopped")

	m.release.FailUpgrade(renamedClaim)
	m.release.Update(apitest.Annotation(v1alpha1.AcceptDeletionAnnotation, "app"))
	plan := m.reconcile()
	m.Expect(plan.Blockers[0].Impact).To(ContainSubstring("Deletes the existing claim app with its data"))
	m.release.Update(apitest.Annotation(v1alpha1.ApproveAnnotation, plan.PlanID))
	m.start()
	m.succeed()
	m.expectOver(map[string]string{"app": m.volumes["data"]})
}

func TestMovesThatCannotWork(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves, remedytest.Moving("data=ap"))
	m.stall(renamedClaim, "app")
	m.Expect(m.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("claim ap, which no Deployment"), saying(`"data=app"`)))

	m.release.Update(remedytest.Moving("data=app"))
	m.ns.Create(remedytest.Workload("Deployment", "theirs", "old", "", "data"))
	m.Expect(m.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("/theirs uses the data and is not this release's")))
	m.expectOnlyRecords()
}

// renamedOnly is an upgrade from exclusiveClaim at which nothing stalls.
var renamedOnly = remedytest.Claim("app", corev1.ReadWriteOnce, "") + remedytest.Web("app")

// arm has the controller arm the moves, and stands in for Flux's reconcile after the hold.
func (m moveRig) arm(moves string) {
	m.t.Helper()
	m.release.Update(remedytest.Moving(moves))
	m.start()
	m.Expect(m.runToItsEnd()).To(And(inPhase(v1alpha1.PhaseSucceeded), HaveField("MovesClaims", true)))
	m.release.Retry()
}

// preview returns the plan that an upgrade to a manifest would need.
func (m moveRig) preview(manifest string) *remediate.Plan {
	m.t.Helper()
	inspector, err := inspect.NewInspector(m.ns.Config, access.Settings{Mover: remedytest.Mover})
	m.Expect(err).NotTo(HaveOccurred())
	plan, err := inspector.Preview(m.t.Context(), m.release.Get(), manifest)
	m.Expect(err).NotTo(HaveOccurred())
	return plan
}

func TestArmedVolumeFollowsAnUpgradeThatDoesNotStall(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		m := installForMove(t, exclusiveClaim, method)
		pods := m.ns.Pods()
		m.Expect(m.preview(renamedOnly).Summary.Deletions).To(ConsistOf(ContainSubstring(`"data=app", in a commit of its own`)))
		m.release.Update(remedytest.Moving("data=app"))
		m.Expect(m.reconcile()).To(And(inPhase(v1alpha1.PhaseAwaitingApproval), HaveField("Remedies", "move-claim")))
		m.expectOnlyRecords()
		m.Expect(m.preview(renamedOnly).Summary.Deletions).To(ConsistOf(And(ContainSubstring("is not armed"), ContainSubstring("may come too late"))))

		m.release.Update(allowMoves)
		m.arm("data=app")
		m.Expect(m.preview(renamedOnly)).To(And(HaveField("Summary.Blocked()", false), HaveField("Summary.Blockers", BeEmpty()),
			HaveField("Notes", ConsistOf(HaveSuffix("is armed.")))))
		m.Expect(m.preview(renamedOnly + remedytest.Claim("data", corev1.ReadWriteOnce, "")).Summary.Problems).To(ConsistOf(ContainSubstring("has both")))
		m.runsOn("data", m.volumes["data"])
		m.Expect(m.ns.Pods()).To(ConsistOf(HaveField("UID", pods[0].UID)))

		// The controller is down during an upgrade and its rollback.
		m.release.TimeOut(renamedOnly)
		m.release.RollBack()
		m.Expect(m.claims()).To(ConsistOf(HaveField("Status.Phase", corev1.ClaimBound), HaveField("Status.Phase", corev1.ClaimPending)))
		m.release.Retry()
		m.restart()
		m.runsOn("app", m.volumes["data"])
		m.expectOver(map[string]string{"app": m.volumes["data"]})
		m.Expect(m.lookAgain()).To(inPhase(v1alpha1.PhaseSucceeded), "a move that is over is no slip")
		m.Expect(withCommandLine(m.rig).run("status", "app")).To(ContainSubstring("is over. Take the annotation off"))
	})
}

func TestDisarmingLeavesNothing(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	for range 2 {
		m.arm("data=data-web-0")
		m.Expect(m.ns.Client.Delete(t.Context(), m.claimNamed("data-web-0"))).To(Succeed())
		m.ns.Eventually("the name to be reserved again", func(g Gomega) {
			m.reconcile()
			g.Expect(m.claims()).To(HaveExactElements(HaveField("Name", "data"), And(HaveField("DeletionTimestamp", BeNil()), HaveField("Spec.VolumeName", m.volumes["data"]))))
		})
		m.release.Update(remedytest.Moving(""))
		m.expectOver(m.volumes)
	}
}

func TestArmedClaimThatHelmCannotTakeOverIsMigrated(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	m.arm("data=app")
	wider := strings.Replace(renamedOnly, "ReadWriteOnce", "ReadWriteMany", 1)
	foreseen := m.preview(wider).Summary
	m.release.FailUpgrade(wider)
	m.start()
	status := m.succeed()
	m.Expect(status).To(And(HaveField("PlanID", foreseen.PlanID), HaveField("Remedies", "move-claim"), HaveField("Backups", HaveLen(1))))
	m.expectOver(map[string]string{"app": m.claimNamed("app").Spec.VolumeName, status.Backups[0].Name: m.volumes["data"]})
}

func TestAbortPutsTheReservedClaimBack(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	m.arm("data=app")
	wider := strings.Replace(renamedOnly, "ReadWriteOnce", "ReadWriteMany", 1)
	m.release.FailUpgrade(wider)
	m.start()
	finish := m.runToCopy("data", "final")
	m.Expect(m.claimNamed("app").Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany))
	m.abort()
	m.reconcile()
	finish()
	m.Expect(m.runToItsEnd()).To(inPhase(v1alpha1.PhaseAborted))
	m.runsOn("data", m.volumes["data"])
	m.Expect(m.claimNamed("app").Spec).To(And(HaveField("VolumeName", m.volumes["data"]), HaveField("AccessModes", ConsistOf(corev1.ReadWriteOnce))))
	m.Expect(m.release.FailUpgrade(wider)).To(ContainSubstring("spec is immutable"), "Helm must not get the volume that does not fit")
}

func TestPreviewTrustsNoMoveThatWouldNotHappen(t *testing.T) {
	recreating := func(claim string) string {
		return remedytest.Workload("Deployment", "web", "old", "strategy: {type: Recreate}", claim)
	}
	heir := remedytest.Claim("app", corev1.ReadWriteOnce, "")
	m := installForMove(t, remedytest.Claim("data", corev1.ReadWriteOnce, "")+recreating("data")+withAddress, remedytest.Moving("data=app"))
	notArmed := HaveField("Summary.Deletions", ConsistOf(ContainSubstring("is not armed")))
	m.Expect(m.preview(heir+recreating("app")+headless)).To(notArmed, "the failed upgrade would start the application empty")
	m.Expect(m.preview(renamedClaim + withAddress)).To(And(HaveField("Summary.Blocked()", false), HaveField("Summary.Remedies", HavePrefix("move-claim"))))

	m.release.Update(allowMoves)
	m.arm("data=app")
	m.release.Update(allowing(""))
	const pod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: main, image: main}], " +
		"volumes: [{name: app, persistentVolumeClaim: {claimName: app}}]}}\n"
	for _, upgrade := range []string{heir + recreating("other"), heir + pod} {
		m.Expect(m.preview(upgrade + withAddress).Summary.Deletions).To(ConsistOf(ContainSubstring("which no Deployment")))
	}
	larger := strings.Replace(heir, "1Gi", "2Gi", 1) + recreating("app") + withAddress
	m.Expect(m.preview(larger).Summary.Outages).To(ConsistOf(ContainSubstring("they need PersistentVolumeClaim " + m.ns.Name + "/app")))
	m.release.FailUpgrade(larger)
	m.ns.Eventually("the outage", func(g Gomega) { g.Expect(m.lookAgain().Outages).To(ConsistOf(HavePrefix("No pod is ready"))) })

	m.release.Update(func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade = &helmv2.Upgrade{Remediation: &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}}
	})
	m.Expect(m.preview(heir + recreating("app") + withAddress).Summary.Problems).To(ContainElement(ContainSubstring("Flux would uninstall")))
}

func TestVolumeFollowsARevertThatLeavesTheNewWorkload(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	m.arm("data=data-web-0")
	// Somebody has replaced the release's annotations.
	m.release.Update(func(hr *helmv2.HelmRelease) { delete(hr.Annotations, v1alpha1.MovingAnnotation) })
	m.release.TimeOut(webAsSet)
	m.runsOn("data-web-0", m.volumes["data"])

	m.release.Upgrade(exclusiveClaim)
	m.runsOn("data", m.volumes["data"])
	m.Expect(m.events()).To(ContainElement(saying("StatefulSet " + m.ns.Name + "/web uses the new one")))
	m.Expect(m.ns.Client.Delete(t.Context(), apitest.Get[appsv1.StatefulSet](m.ns, "web"))).To(Succeed())
	m.release.Update(remedytest.Moving(""))
	m.expectOver(m.volumes)
}

func TestKeptCopyDelaysNoHandOver(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	m.arm("data=app")
	m.release.Update(m.windowIn(time.Hour))
	m.release.FailUpgrade(strings.Replace(renamedOnly, "ReadWriteOnce", "ReadWriteMany", 1))
	m.start()
	m.until(waitsAside)
	// Flux has yet to report on this attempt, since it waits for the pods.
	m.release.Apply(renamedOnly)
	m.runsOn("app", m.volumes["data"])
	m.release.Upgrade(renamedOnly)
	m.expectOver(map[string]string{"app": m.volumes["data"]})
}

func TestDeletedReleaseLeavesNoReservedClaim(t *testing.T) {
	t.Parallel()
	for name, uninstalls := range map[string]bool{"suspended": false, "uninstalled": true} {
		t.Run(name, func(t *testing.T) {
			m := installForMove(t, exclusiveClaim, allowMoves)
			m.arm("data=app")
			m.release.Update(func(hr *helmv2.HelmRelease) { controllerutil.AddFinalizer(hr, helmv2.HelmReleaseFinalizer) })
			hr, left, reclaim := m.release.Get(), ConsistOf(HaveField("Name", "data")), corev1.PersistentVolumeReclaimDelete
			m.Expect(m.ns.Client.Delete(t.Context(), hr)).To(Succeed())
			m.reconcile()
			m.Expect(m.claims()).To(HaveLen(2), "the volume stays on Retain during the uninstall")
			if uninstalls {
				left, reclaim = BeEmpty(), corev1.PersistentVolumeReclaimRetain
				m.Expect(m.ns.Client.Delete(t.Context(), apitest.Get[appsv1.Deployment](m.ns, "web"))).To(Succeed())
				m.Expect(m.ns.Client.Delete(t.Context(), m.claim())).To(Succeed())
				// Kubernetes releases the volume while the controller takes its marks off.
				var raced atomic.Bool
				m.server.set(on("^PATCH .*/persistentvolumes/", func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
					if raced.Swap(true) {
						return nil, nil
					}
					return answering(http.StatusConflict, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":409,"reason":"Conflict"}`)(request, next)
				}))
			}
			m.release.Update(func(hr *helmv2.HelmRelease) { controllerutil.RemoveFinalizer(hr, helmv2.HelmReleaseFinalizer) })
			m.ns.Eventually("the release to go", func(g Gomega) {
				m.reconcile()
				g.Expect(m.ns.Client.Get(t.Context(), m.release.Key, hr)).To(MatchError(apierrors.IsNotFound, "not found"))
				g.Expect(m.claims()).To(left)
			})
			m.Expect(apitest.Get[corev1.PersistentVolume](m.ns, m.volumes["data"])).To(And(
				HaveField("Spec.PersistentVolumeReclaimPolicy", reclaim), HaveField("Annotations", Not(HaveKey(HavePrefix("helm-remediator.dev/"))))))
		})
	}
}

func TestVolumeThatIsReservedForAnotherClaimIsLeftAlone(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves)
	m.arm("data=app")
	theirs := &corev1.ObjectReference{Namespace: "other", Name: "app"}
	apitest.Change(m.ns, m.volumes["data"], func(volume *corev1.PersistentVolume) { volume.Spec.ClaimRef = theirs })
	m.reconcile()
	m.Expect(m.volumeOf("data").Spec.ClaimRef).To(Equal(theirs))
	m.Expect(m.events()).To(ContainElement(saying("stands still: somebody has given volume")))
}

func TestCommitThatEndsTheStallErasesNoVolumeOfAWaitingMove(t *testing.T) {
	t.Parallel()
	for name, ends := range map[string]bool{"the window opens": false, "the stall ends": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			m := installOn(r, exclusiveClaim, allowMoves, remedytest.Moving("data=app"), r.windowIn(10*time.Minute))
			m.stall(renamedClaim, "app")
			m.start()
			m.until(waitsAside)
			if !ends {
				m.release.FailUpgrade(renamedClaim)
				m.clock.Step(10 * time.Minute)
				m.start()
				m.succeed()
				m.expectOver(map[string]string{"app": m.volumes["data"]})
				return
			}
			m.release.Upgrade(renamedOnly)
			m.ns.Eventually("the old claim to go", func(g Gomega) { g.Expect(m.claims()).To(HaveLen(1)) })
			m.Expect(m.runToItsEnd()).To(saying(m.volumes["data"]))
			m.Expect(apitest.Get[corev1.PersistentVolume](m.ns, m.volumes["data"]).Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
		})
	}
}

func TestSlipsInTheAnnotationAreTold(t *testing.T) {
	m := installForMove(t, exclusiveClaim, allowMoves, remedytest.Moving("app=data"))
	a := withCommandLine(m.rig)
	m.Expect(m.reconcile()).To(And(inPhase(v1alpha1.PhaseBlocked), saying("If the names are swapped, write data=app")))
	m.Expect(m.preview(renamedOnly).Summary.Deletions).To(ConsistOf(ContainSubstring(`: "data=app"`)))

	m.arm("data=app")
	m.release.Update(remedytest.Moving("data=app; other=next"))
	m.reconcile()
	m.Expect(m.claims()).To(HaveEach(HaveField("DeletionTimestamp", BeNil())))
	m.Expect(m.claims()).To(HaveLen(2))
	m.Expect(a.run("status", "app")).To(ContainSubstring("is armed. Run check"))
	m.release.Update(remedytest.Moving(""))
	m.expectOver(m.volumes)
	m.Expect(a.run("status", "app")).To(ContainSubstring("not armed"))
}
