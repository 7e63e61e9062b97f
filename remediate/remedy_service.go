package remediate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

func planService(ctx context.Context, p *planner, b *blocker) (string, error) {
	old, graft := replace.As[corev1.Service](b.live).Spec, replace.As[corev1.Service](b.graft()).Spec
	if slices.Equal(b.Fields, []string{"spec.clusterIP"}) && isBlank(replace.Value(b.Target, "spec.clusterIP")) &&
		old.ClusterIP == graft.ClusterIP {
		return "", step.Failf(`force, or clusterIP: "" in the chart, blanks the address that the cluster assigned, ` +
			"and this server would refuse that again: set spec.upgrade.force to false, and leave an empty clusterIP out of the chart")
	}
	if err := checkAddresses(ctx, p, old, graft); err != nil {
		return "", err
	}
	if name, err := guardingWebhook(ctx, p, b); err != nil {
		return "", err
	} else if name != "" {
		return "", step.Failf("it serves webhook %s, which must approve every new Service, so nothing could create it again: "+
			"exempt its namespace from that webhook, or set the webhook's failurePolicy to Ignore for this upgrade", name)
	}
	if len(old.Selector) == 0 {
		endpoints, err := replace.Ref{APIVersion: "v1", Kind: "Endpoints", Namespace: b.Namespace, Name: b.Name}.Get(ctx, p.Cluster.Client)
		if err != nil {
			return "", err
		}
		if endpoints != nil && !p.Owner.Owns(endpoints) {
			return "", step.Failf("the server would delete its Endpoints with it, and nothing would bring them back: " +
				"move them into the chart, or into an EndpointSlice")
		}
	}
	if err := p.replacement(ctx, b); err != nil {
		return "", err
	}

	impact := "Absent for a moment."
	if len(b.live.GetFinalizers()) > 0 {
		impact = "Waits for its finalizers, and is out of service meanwhile."
	}
	switch {
	case old.ClusterIP == graft.ClusterIP && old.ClusterIP != corev1.ClusterIPNone:
		impact += " Keeps cluster IP " + old.ClusterIP + "."
	case old.ClusterIP != graft.ClusterIP && old.ClusterIP != corev1.ClusterIPNone:
		impact += " Loses cluster IP " + old.ClusterIP + "."
	}
	if slices.ContainsFunc(graft.Ports, func(port corev1.ServicePort) bool { return port.NodePort != 0 }) {
		impact += " Keeps its node ports."
	}
	if old.Type == corev1.ServiceTypeLoadBalancer {
		impact += " The load balancer is made anew, and its external address may change."
	}
	return impact, nil
}

// checkAddresses looks for what a dry run does not: whether a new cluster IP is taken. Servers that keep no
// IPAddress objects cannot tell; there the create fails, and the snapshot is put back.
func checkAddresses(ctx context.Context, p *planner, old, graft corev1.ServiceSpec) error {
	for _, ip := range graft.ClusterIPs {
		if ip == corev1.ClusterIPNone || slices.Contains(old.ClusterIPs, ip) {
			continue
		}
		if taken, _ := step.Find(ctx, p.Cluster.Own, "", ip, &networkingv1.IPAddress{}); taken {
			return step.Failf("another Service has cluster IP %s: choose a free one in the chart's values", ip)
		}
	}
	return nil
}
