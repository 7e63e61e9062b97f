// Package service implements the remedy recreate-service.
package service

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Remedy deletes a Service and creates it again. It keeps the addresses and ports that the chart does not change.
var Remedy = &remedy.Remedy{Name: v1alpha1.RecreateService, Kinds: kinds(), Explain: explain, Plan: plan, Steps: steps}

func kinds() []remedy.Kind {
	return []remedy.Kind{{Name: kube.Services.Kind, Handling: Handling, Pins: pins, Outage: outage, Fields: []remedy.Field{
		{Path: "spec.clusterIP", With: []string{"spec.clusterIPs"}},
		{Path: "spec.ipFamilies", With: []string{"spec.ipFamilyPolicy"}},
		{Path: "spec.loadBalancerClass"},
		{Path: "spec.healthCheckNodePort", Filled: true},
	}}}
}

// pins returns the whole spec if the Service's type changes, since many fields depend on the type.
func pins(b *remedy.Blocker) []string {
	if kube.Same(b.Target, b.Live, "spec.type") {
		return nil
	}
	return []string{"spec"}
}

func explain(r message.Refusal) remedy.Explanation {
	e := remedy.Explanation{Does: "The Service must be deleted and created again. It keeps its cluster IP and node ports " +
		"unless they are the change; a load balancer's external address may change."}
	switch {
	case slices.ContainsFunc(r.Emptied, isAllocated):
		e.Obstacle = `The request blanks the address that the cluster assigned: force does that, and so does clusterIP: "" in the chart. ` +
			remedy.TurnOffForce + ", and leave an empty clusterIP out of the chart. A new Service would be refused again at the next upgrade."
	case slices.Contains(r.Emptied, "spec.loadBalancerClass"):
		e.Cause = "If a webhook of the cluster set the class, the refusal would come back: set the same loadBalancerClass in the chart."
	}
	return e
}

func isAllocated(path string) bool {
	return strings.HasPrefix(path, "spec.clusterIP") || strings.HasPrefix(path, "spec.ipFamilies")
}

func steps(work json.RawMessage, setup remedy.Setup) ([]step.Step, error) {
	return remedy.EachChange(work, func(change *replace.Change) step.Step {
		return replace.Replacement{Change: change, Handling: Handling}.Recreate(setup.Notes)
	})
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	old, repaired := kube.As[corev1.Service](b.Live).Spec, kube.As[corev1.Service](b.Repaired()).Spec
	if slices.Equal(b.Fields, []string{"spec.clusterIP"}) && kube.IsBlank(kube.Value(b.Target, "spec.clusterIP")) &&
		old.ClusterIP == repaired.ClusterIP {
		return "", step.Failf(`force, or clusterIP: "" in the chart, blanks the address that the cluster assigned, ` +
			"and this server would refuse that again: set spec.upgrade.force to false, and leave an empty clusterIP out of the chart")
	}
	if err := checkAddresses(ctx, d, old, repaired); err != nil {
		return "", err
	}
	if name, err := GuardingWebhook(ctx, d, b); err != nil {
		return "", err
	} else if name != "" {
		return "", step.Failf("it serves webhook %s, which must approve every new Service, so nothing could create it again: "+
			"exempt its namespace from that webhook, or set the webhook's failurePolicy to Ignore for this upgrade", name)
	}
	if endpoints, err := WrittenEndpoints(ctx, d, b); err != nil {
		return "", err
	} else if endpoints != nil && !d.Owner.Owns(endpoints) {
		return "", step.Failf("the server would delete its Endpoints with it, and nothing would bring them back: " +
			"move them into the chart, or into an EndpointSlice")
	}
	if err := d.AddReplacement(ctx, b); err != nil {
		return "", err
	}

	impact := "Absent for a moment."
	if len(b.Live.GetFinalizers()) > 0 {
		impact = "Waits for its finalizers, and is out of service meanwhile."
	}
	switch {
	case old.ClusterIP == repaired.ClusterIP && old.ClusterIP != corev1.ClusterIPNone:
		impact += " Keeps cluster IP " + old.ClusterIP + "."
	case old.ClusterIP != repaired.ClusterIP && old.ClusterIP != corev1.ClusterIPNone:
		impact += " Loses cluster IP " + old.ClusterIP + "."
	}
	if slices.ContainsFunc(repaired.Ports, func(port corev1.ServicePort) bool { return port.NodePort != 0 }) {
		impact += " Keeps its node ports."
	}
	if old.Type == corev1.ServiceTypeLoadBalancer {
		impact += " The load balancer is made anew, and its external address may change."
	}
	return impact, nil
}

// WrittenEndpoints returns the Endpoints of a Service that has no selector, or nil. The server deletes them with the Service.
func WrittenEndpoints(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (*kube.Object, error) {
	if len(kube.As[corev1.Service](b.Live).Spec.Selector) > 0 {
		return nil, nil
	}
	return kube.Ref{APIVersion: "v1", Kind: "Endpoints", Namespace: b.Namespace, Name: b.Name}.Get(ctx, d.Client)
}

// checkAddresses checks that a new cluster IP is free, which a dry run does not. A server that keeps no IPAddress objects cannot tell.
// There the create fails, and the snapshot is put back.
func checkAddresses(ctx context.Context, d *remedy.Draft, old, repaired corev1.ServiceSpec) error {
	for _, ip := range repaired.ClusterIPs {
		if ip == corev1.ClusterIPNone || slices.Contains(old.ClusterIPs, ip) {
			continue
		}
		taken, err := kube.Find(ctx, d.Own, "", ip, &networkingv1.IPAddress{})
		if err != nil && !kube.IsAnswer(err) && !meta.IsNoMatchError(err) {
			return err
		}
		if taken {
			return step.Failf("another Service has cluster IP %s: choose a free one in the chart's values", ip)
		}
	}
	return nil
}
