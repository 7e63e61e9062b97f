package claim

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// keepCopy lets a claim's first copy outlast a plan that is set aside.
//
// LastPass is the ID of the step that begins the last pass, which takes the mover's mark off the new volume. Until then,
// another mover can go on from what the volume holds, so an unfinished copy is kept too. It is "" if the first copy is the last pass.
func (c *planned) keepCopy(all layout, lastPass string) {
	var spec any
	if c.Target != nil {
		spec = kube.Value(c.Target, "spec")
	}
	m, ends := c.Mover, all.steps[prepared]
	keep := step.Keep{
		Once: ends[len(ends)-1].ID, Until: lastPass, Notes: []string{"volumes/" + c.ID(), "movers/" + c.ID()},
		Basis: kube.JSON([]any{c.UID, c.Volume, c.Source, c.Vacant, spec, c.Strategy, m.Accept, m.Root, m.User, m.Group, m.FSGroup}),
	}
	for i := range ends {
		ends[i].Keep = keep
	}
	// The last of these starts the mover, and the one before it creates the staging claim.
	starts := all.steps[launch]
	for i := range slices.Backward(starts) {
		if i == len(starts)-2 && lastPass != "" {
			keep.Once = starts[i].ID
		}
		starts[i].Keep = keep
	}
}

// keptStaging returns the staging claim that a plan of this release has kept for the claim, or nil.
func (c *candidate) keptStaging(ctx context.Context) (*corev1.PersistentVolumeClaim, error) {
	var all corev1.PersistentVolumeClaimList
	if err := c.draft.Client.List(ctx, &all, client.InNamespace(c.Namespace), client.MatchingLabels{v1alpha1.RoleLabel: v1alpha1.RoleStaging}); err != nil {
		return nil, err
	}
	for _, staging := range all.Items {
		if staging.Annotations[v1alpha1.ClaimAnnotation] == c.Name && strings.HasPrefix(staging.Annotations[v1alpha1.MigrationAnnotation], string(c.draft.Owner.UID)+"/") {
			return &staging, nil
		}
	}
	return nil, nil
}
