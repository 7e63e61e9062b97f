package sidecar

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const selectedNode = "volume.kubernetes.io/selected-node"

// zones allows the class's zones, or else all, and prefers that of the node which the scheduler has chosen.
func (s *sidecars) zones(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (*csi.TopologyRequirement, error) {
	var nodes corev1.NodeList
	if err := s.live.List(ctx, &nodes, client.HasLabels{s.zoneKey}); err != nil {
		return nil, err
	}
	in := func(zone string) *csi.Topology { return &csi.Topology{Segments: map[string]string{s.zoneKey: zone}} }
	requirement, allowed := &csi.TopologyRequirement{}, sets.New[string]()
	for _, node := range nodes.Items {
		if node.Name == claim.Annotations[selectedNode] {
			requirement.Preferred = []*csi.Topology{in(node.Labels[s.zoneKey])}
		}
		if len(class.AllowedTopologies) == 0 {
			allowed.Insert(node.Labels[s.zoneKey])
		}
	}
	for _, term := range class.AllowedTopologies {
		for _, expression := range term.MatchLabelExpressions {
			allowed.Insert(expression.Values...)
		}
	}
	for _, zone := range sets.List(allowed) {
		requirement.Requisite = append(requirement.Requisite, in(zone))
	}
	return requirement, nil
}

func (s *sidecars) affinity(accessible []*csi.Topology) *corev1.VolumeNodeAffinity {
	if len(accessible) == 0 {
		return nil
	}
	zones := corev1.NodeSelectorRequirement{Key: s.zoneKey, Operator: corev1.NodeSelectorOpIn}
	for _, topology := range accessible {
		zones.Values = append(zones.Values, topology.Segments[s.zoneKey])
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{zones}}},
	}}
}
