package replace

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
)

func graftService(graft, live, target *object, refused []string) {
	if !slices.Contains(refused, "spec.clusterIP") && !slices.Contains(refused, "spec.ipFamilies") {
		return
	}
	old, want := As[corev1.Service](live).Spec, As[corev1.Service](target).Spec
	wasHeadless := old.ClusterIP == corev1.ClusterIPNone
	headless := want.ClusterIP == corev1.ClusterIPNone ||
		want.ClusterIP == "" && wasHeadless && want.Type == corev1.ServiceTypeClusterIP
	if slices.Contains(refused, "spec.ipFamilies") || headless != wasHeadless || want.ClusterIP != "" && !headless {
		Take(graft, target, "spec.ipFamilies", "spec.ipFamilyPolicy")
	}
	if headless != wasHeadless && want.Type != old.Type {
		Take(graft, target, "spec.type", "spec.externalTrafficPolicy", "spec.healthCheckNodePort",
			"spec.allocateLoadBalancerNodePorts", "spec.loadBalancerClass", "spec.loadBalancerSourceRanges")
		for _, port := range items(Value(graft, "spec.ports")) {
			delete(port, "nodePort")
		}
	}

	addresses := []any{corev1.ClusterIPNone}
	if !headless {
		addresses = clusterIPs(As[corev1.Service](graft).Spec.IPFamilies,
			slices.Concat([]string{want.ClusterIP}, want.ClusterIPs, old.ClusterIPs))
	}
	remove(graft, "spec.clusterIP", "spec.clusterIPs")
	if len(addresses) > 0 {
		set(graft, "spec.clusterIP", addresses[0])
		set(graft, "spec.clusterIPs", addresses)
	}
}

// clusterIPs gives each family the first candidate that fits. The server allocates from the first gap on.
func clusterIPs(families []corev1.IPFamily, candidates []string) []any {
	var addresses []any
	for _, family := range families {
		fits := netutils.IsIPv4String
		if family == corev1.IPv6Protocol {
			fits = netutils.IsIPv6String
		}
		i := slices.IndexFunc(candidates, fits)
		if i < 0 {
			break
		}
		addresses = append(addresses, candidates[i])
	}
	return addresses
}

// dropAllocated leaves out the ports and addresses that the live Service holds, which no second one could get.
func dropAllocated(probe, live *object) {
	held := []any{Value(live, "spec.healthCheckNodePort")}
	for _, port := range items(Value(live, "spec.ports")) {
		held = append(held, port["nodePort"])
	}
	isHeld := func(value any) bool {
		number, ok := value.(int64)
		return ok && slices.Contains(held, any(number))
	}
	for _, port := range items(Value(probe, "spec.ports")) {
		if isHeld(port["nodePort"]) {
			delete(port, "nodePort")
		}
	}
	if isHeld(Value(probe, "spec.healthCheckNodePort")) {
		remove(probe, "spec.healthCheckNodePort")
	}
	if ip := text(probe, "spec.clusterIP"); ip != corev1.ClusterIPNone && slices.Contains(As[corev1.Service](live).Spec.ClusterIPs, ip) {
		remove(probe, "spec.clusterIP", "spec.clusterIPs")
	}
}
