package service

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Handling deletes a Service's EndpointSlices with it, since orphaning them would keep the Service absent for longer.
var Handling = replace.Handling{Follow: follow, Unique: dropAllocated, Probed: probed, Assigned: assigned, Cascade: true}

func follow(repaired, live *kube.Object, change *replace.Change) {
	target, refused := change.Target, change.Fields
	if !slices.Contains(refused, "spec.clusterIP") && !slices.Contains(refused, "spec.ipFamilies") {
		return
	}
	old, want := kube.As[corev1.Service](live).Spec, kube.As[corev1.Service](target).Spec
	wasHeadless := old.ClusterIP == corev1.ClusterIPNone
	headless := want.ClusterIP == corev1.ClusterIPNone ||
		want.ClusterIP == "" && wasHeadless && want.Type == corev1.ServiceTypeClusterIP
	if slices.Contains(refused, "spec.ipFamilies") || headless != wasHeadless || want.ClusterIP != "" && !headless {
		kube.Take(repaired, target, "spec.ipFamilies", "spec.ipFamilyPolicy")
	}
	if headless != wasHeadless && want.Type != old.Type {
		kube.Take(repaired, target, "spec.type", "spec.externalTrafficPolicy", "spec.healthCheckNodePort",
			"spec.allocateLoadBalancerNodePorts", "spec.loadBalancerClass", "spec.loadBalancerSourceRanges")
		for _, port := range kube.Items(kube.Value(repaired, "spec.ports")) {
			delete(port, "nodePort")
		}
	}

	addresses := []any{corev1.ClusterIPNone}
	if !headless {
		addresses = clusterIPs(kube.As[corev1.Service](repaired).Spec.IPFamilies,
			slices.Concat([]string{want.ClusterIP}, want.ClusterIPs, old.ClusterIPs))
	}
	kube.Unset(repaired, "spec.clusterIP", "spec.clusterIPs")
	if len(addresses) > 0 {
		kube.Set(repaired, "spec.clusterIP", addresses[0])
		kube.Set(repaired, "spec.clusterIPs", addresses)
	}
}

// clusterIPs gives each IP family the first candidate that fits. It stops at the first family without one, and the server allocates the rest.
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
func dropAllocated(probe, live *kube.Object) {
	held := []any{kube.Value(live, "spec.healthCheckNodePort")}
	for _, port := range kube.Items(kube.Value(live, "spec.ports")) {
		held = append(held, port["nodePort"])
	}
	isHeld := func(value any) bool {
		number, ok := value.(int64)
		return ok && slices.Contains(held, any(number))
	}
	for _, port := range kube.Items(kube.Value(probe, "spec.ports")) {
		if isHeld(port["nodePort"]) {
			delete(port, "nodePort")
		}
	}
	if isHeld(kube.Value(probe, "spec.healthCheckNodePort")) {
		kube.Unset(probe, "spec.healthCheckNodePort")
	}
	if ip := kube.Text(probe, "spec.clusterIP"); ip != corev1.ClusterIPNone && slices.Contains(kube.As[corev1.Service](live).Spec.ClusterIPs, ip) {
		kube.Unset(probe, "spec.clusterIP", "spec.clusterIPs")
	}
}

func probed(probe, obj, live *kube.Object, defaulted bool) {
	if !defaulted {
		// A full quota has refused the probe, so the few defaults that matter are filled in by hand.
		fill(probe, live, "spec.ipFamilies", "spec.ipFamilyPolicy")
		kube.Set(probe, "spec.type", cmp.Or(kube.Text(probe, "spec.type"), string(corev1.ServiceTypeClusterIP)))
	}
	// The addresses and ports that a dry run allocates are not real, so the chart's are kept.
	kube.Take(probe, obj, "spec.clusterIP", "spec.clusterIPs", "spec.healthCheckNodePort", "spec.ports")
}

// assigned copies the addresses and ports that the server has handed out.
func assigned(repaired, live *kube.Object) {
	kube.Take(repaired, live, "spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies")
	fill(repaired, live, "spec.ipFamilyPolicy", "spec.healthCheckNodePort", "spec.externalTrafficPolicy", "spec.allocateLoadBalancerNodePorts")
	for _, port := range kube.Items(kube.Value(repaired, "spec.ports")) {
		for _, held := range kube.Items(kube.Value(live, "spec.ports")) {
			if port["nodePort"] == nil && held["nodePort"] != nil && port["port"] == held["port"] && port["protocol"] == held["protocol"] {
				port["nodePort"] = held["nodePort"]
			}
		}
	}
}

func fill(obj, from *kube.Object, paths ...string) {
	for _, path := range paths {
		if kube.Value(obj, path) == nil {
			kube.Take(obj, from, path)
		}
	}
}
