package service_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

var (
	withAddress = remedytest.Service("")
	headless    = remedytest.Service(remedytest.Headless)
)

func peers(r *remedytest.Run) *corev1.Service { return apitest.Get[corev1.Service](r.NS, "peers") }

func TestForwardAndBack(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	before := peers(r)
	r.ExpectCure(v1alpha1.RecreateService, "Absent for a moment", "Loses cluster IP "+before.Spec.ClusterIP)

	r.Do("recreate")
	repaired := peers(r)
	r.Expect(repaired.Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
	r.Expect(kube.ManagersOf(repaired, "spec", "selector")).To(ConsistOf("helm-controller"))
	r.Do("recreate")
	r.Expect(peers(r)).To(Equal(repaired), "a second run changes nothing")

	r.Expect(r.Undo("recreate").Left).To(BeFalse())
	back := peers(r)
	r.Expect(back.Spec).To(Equal(before.Spec))
	r.Expect(back.Annotations).To(Equal(before.Annotations))
	r.Expect(r.Undo("recreate").Left).To(BeFalse())
	r.Expect(peers(r)).To(Equal(back), "a second undo changes nothing")
}

func TestAddressAndNodePortsStay(t *testing.T) {
	const class = "type: LoadBalancer, loadBalancerClass: example.com/"
	r := remedytest.Planned(t, remedytest.Service(class+"a"), remedytest.Service(class+"b"))
	want := peers(r).Spec
	r.ExpectCure(v1alpha1.RecreateService, "Keeps cluster IP "+want.ClusterIP, "Keeps its node ports", "external address may change")
	r.Finish()
	want.LoadBalancerClass = new("example.com/b")
	r.Expect(peers(r).Spec).To(Equal(want))
}

func TestTakenAddressBlocks(t *testing.T) {
	r := remedytest.Installed(t, withAddress)
	r.NS.Create("{apiVersion: v1, kind: Service, metadata: {name: other}, spec: {ports: [{port: 80}]}}")
	taken := apitest.Get[corev1.Service](r.NS, "other").Spec.ClusterIP
	r.Plan(remedytest.Service("clusterIP: " + taken))
	r.ExpectBlocked(taken)
}

func TestUndoKeepsAnotherFieldsChange(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	address := peers(r).Spec.ClusterIP
	r.Do("recreate")
	apitest.Change(r.NS, "peers", func(s *corev1.Service) { s.Spec.Ports[0].Port, s.Labels["team"] = 81, "shop" })
	r.Abort()
	back := peers(r)
	r.Expect(back.Spec.ClusterIP).To(Equal(address))
	r.Expect(back.Spec.Ports).To(ConsistOf(HaveField("Port", int32(81))))
	r.Expect(back.Labels).To(HaveKeyWithValue("team", "shop"))
}

func TestUndoLeaves(t *testing.T) {
	t.Parallel()
	for words, meanwhile := range map[string]func(*remedytest.Run){
		"Helm has deployed revision 3": func(r *remedytest.Run) { r.Since.Upgraded = 3 },
		"somebody else has replaced it": func(r *remedytest.Run) {
			r.Expect(r.NS.Client.Delete(context.Background(), peers(r))).To(Succeed())
			r.NS.Create(headless)
		},
		"its snapshot has been deleted": (*remedytest.Run).LoseSnapshots,
		"no longer labelled": func(r *remedytest.Run) {
			apitest.Change(r.NS, "peers", func(s *corev1.Service) { s.Labels[kube.NameLabel] = "another" })
		},
		"its return would be refused": func(r *remedytest.Run) { r.NS.RefuseToCreate("services", "object.spec.clusterIP != 'None'") },
	} {
		t.Run(words, func(t *testing.T) {
			r := remedytest.Planned(t, withAddress, headless)
			r.Do("recreate")
			meanwhile(r)
			theirs := peers(r)
			r.ExpectLeft("recreate", words)
			r.Expect(peers(r)).To(Equal(theirs))
		})
	}
}

func TestUndoAfterAnUpgradeThatFailedOnSomethingElse(t *testing.T) {
	t.Parallel()
	tried := func(t *testing.T, sent func(original, ours *corev1.Service) string) *remedytest.Run {
		r := remedytest.Planned(t, withAddress, headless)
		original := peers(r)
		r.Do("recreate")
		manifest := &kube.Object{}
		r.Expect(yaml.Unmarshal([]byte(remedytest.Service("clusterIP: "+sent(original, peers(r)))), manifest)).To(Succeed())
		manifest.SetNamespace(r.NS.Name)
		r.Since = release.Newer{Tried: 3, TriedObjects: []*kube.Object{manifest}}
		return r
	}
	t.Run("it has our change", func(t *testing.T) {
		r := tried(t, func(_, ours *corev1.Service) string { return ours.Spec.ClusterIP })
		r.ExpectLeft("recreate", "Helm has applied revision 3")
		r.Expect(peers(r).Spec.ClusterIP).To(Equal(corev1.ClusterIPNone))
	})
	t.Run("it asks for the old value", func(t *testing.T) {
		r := tried(t, func(original, _ *corev1.Service) string { return original.Spec.ClusterIP })
		r.Abort()
		r.Expect(peers(r).Spec.ClusterIP).NotTo(Equal(corev1.ClusterIPNone))
	})
}

func TestUndoWaitsForHelmUnlessTheServiceIsAbsent(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	before := peers(r)
	r.Do("recreate")
	r.Since.Busy = true
	r.Expect(r.TryUndo("recreate")).To(HaveField("Message", HavePrefix("waiting for Flux")))
	r.Expect(r.NS.Client.Delete(t.Context(), peers(r))).To(Succeed())
	r.Undo("recreate")
	r.Expect(peers(r).Spec).To(Equal(before.Spec))
}

func TestUndoSaysThatItCannotBringTheServiceBack(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	r.Do("recreate")
	r.LoseSnapshots()
	r.Expect(r.NS.Client.Delete(t.Context(), peers(r))).To(Succeed())
	r.ExpectLeft("recreate", "is missing, and there is no snapshot")
}

func TestRefusedReturnBlocks(t *testing.T) {
	r := remedytest.Installed(t, withAddress)
	r.NS.RefuseToCreate("services", "object.spec.clusterIP != 'None'")
	r.Plan(headless)
	r.ExpectBlocked("it could not be put back", "the test's policy says no")
}

func TestNothingIsDeletedOnceAPolicyRefuses(t *testing.T) {
	t.Parallel()
	for words, refused := range map[string]string{
		"it could not be put back":   "object.spec.clusterIP != 'None'",
		"its replacement is refused": "object.spec.clusterIP == 'None'",
	} {
		t.Run(words, func(t *testing.T) {
			r := remedytest.Planned(t, withAddress, headless)
			before := peers(r)
			r.NS.RefuseToCreate("services", refused)
			r.ExpectFailure("recreate", words)
			r.Expect(peers(r)).To(Equal(before))
		})
	}
}

func TestSomebodyElsesServiceIsNotReplaced(t *testing.T) {
	r := remedytest.Planned(t, withAddress, headless)
	r.Expect(r.NS.Client.Delete(t.Context(), peers(r))).To(Succeed())
	r.NS.Create(withAddress)
	theirs := peers(r)
	r.ExpectFailure("recreate", "somebody else")
	r.Undo("recreate")
	r.Expect(peers(r)).To(Equal(theirs))
}
