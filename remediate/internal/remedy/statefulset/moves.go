package statefulset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// followMoves reports whether the plan moves data from or to one of the StatefulSet's claim templates. The repaired copy still has the old
// containers, so it changes the blocker's target to mount that data where they look for it.
func followMoves(d *remedy.Draft, b *remedy.Blocker) (moves bool) {
	live, target, repaired := kube.As[appsv1.StatefulSet](b.Live), kube.As[appsv1.StatefulSet](b.Target), b.Repaired()
	pod, _ := kube.Value(repaired, "spec.template.spec").(map[string]any)
	before, _ := kube.Value(b.Live, "spec.template.spec").(map[string]any)
	for _, move := range d.Used.Moves {
		oldTemplate, fromTemplate := kube.TemplateOf(live, move.From)
		newTemplate, toTemplate := kube.TemplateOf(target, move.To)
		from := pvc.VolumeFor(&live.Spec.Template.Spec, move.From)
		if fromTemplate {
			from = oldTemplate.Name
		}
		if move.Namespace != b.Namespace || !fromTemplate && !toTemplate {
			continue
		}
		switch moves = true; {
		case from == "":
		case toTemplate:
			remount(pod, before, from, newTemplate.Name)
		case pvc.VolumeFor(&target.Spec.Template.Spec, move.To) != "":
			remount(pod, before, from, from)
			volume := map[string]any{"name": from, "persistentVolumeClaim": map[string]any{"claimName": move.To}}
			pod["volumes"] = append(without(pod["volumes"], from), volume)
		}
	}
	if moves {
		kube.Take(b.Target, repaired, "spec.template.spec")
	}
	return moves
}

// remount gives each container of a pod the mounts that it had of one volume, for another.
func remount(pod, before map[string]any, from, to string) {
	for _, list := range []string{"initContainers", "containers"} {
		for i, container := range kube.Items(pod[list]) {
			for _, field := range []string{"volumeMounts", "volumeDevices"} {
				mounts := without(container[field], from, to)
				for _, mount := range kube.Items(kube.Items(before[list])[i][field]) {
					if mount["name"] == from {
						mount = (&kube.Object{Object: mount}).DeepCopy().Object
						mount["name"], mounts = to, append(mounts, mount)
					}
				}
				if delete(container, field); len(mounts) > 0 {
					container[field] = mounts
				}
			}
		}
	}
}

func without(list any, names ...any) (rest []any) {
	for _, entry := range kube.Items(list) {
		if !slices.Contains(names, entry["name"]) {
			rest = append(rest, entry)
		}
	}
	return rest
}
