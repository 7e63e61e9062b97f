package claim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Rebind is the remedy that Remedy's Plan switches to for the strategy that leaves no backup.
// Its work is planned and stored with Remedy's, since claims of either sort may share a stop.
var Rebind = &remedy.Remedy{Name: v1alpha1.RebindPVC, Explain: explain, Plan: plan, Steps: steps}

// rebind gives the claim's own volume the new access modes.
type rebind struct{}

// detachTime estimates how long a volume takes to be detached.
const detachTime = 12 * time.Second

func (rebind) name() string { return "rebind" }

func (rebind) fits(ctx context.Context, c *candidate) (bool, error) {
	if err := c.readVolume(ctx); err != nil {
		return false, err
	}
	return c.provider() != "" && slices.Contains(c.draft.Drivers.Rebind, c.provider()) && !c.isBlock() &&
		slices.Equal(c.Fields, []string{modesField}), nil
}

// provider returns the volume's CSI driver. For a volume without one, such as plain NFS, it returns the provisioner.
func (c *candidate) provider() string {
	return cmp.Or(c.driver(), c.volume.Annotations[volume.ProvisionedBy])
}

func (rebind) plan(ctx context.Context, c *candidate) (string, error) {
	d := c.draft
	c.blocker.Remedy, c.InPlace = Rebind, true
	if err := c.checkReplaceable(); err != nil {
		return "", err
	}
	use, err := c.usage(ctx)
	if err != nil {
		return "", err
	}
	if err := volume.Handling.Prove(ctx, d.Client, c.blocker.Repaired(), c.blocker.Live); err != nil {
		return "", err
	}
	if err := c.weighStop(use, estimate{detachTime, "a node reports only every 10s that it has let go of a volume"}); err != nil {
		return "", err
	}
	c.join(use.Consumers)
	d.OwnNeeds = append(d.OwnNeeds, kube.Ref{APIVersion: "storage.k8s.io/v1", Kind: "VolumeAttachment"}.Needs("list")...)
	text := "No workload has to stop."
	if who := c.stopped(use); who != "" {
		text = fmt.Sprintf("Stops %s until the volume is detached.", who)
	}
	return fmt.Sprintf("Binds the same volume again with the new access modes, as --rebind-drivers allows for %s. %s%s "+
		"Nothing is copied, and there is no backup. Under ReadWriteMany, fsGroup may no longer be applied.", c.provider(), text, consumerNotes(use)), nil
}

func (rebind) layout(c *planned, setup remedy.Setup) layout {
	m := c.Move(setup.Notes)
	commit := c.step(step.Prominent, "rebind", "Bind %s again", v1alpha1.ReasonCutOver, m.Rebind, m.UndoCutOver)
	commit.Effect = step.Commit
	return layout{beforeStop: m.CheckStop, beforeCutOver: m.CheckCutOver, atEnd: m.Verify, steps: map[phase][]step.Step{
		launch:     {c.step(step.Routine, "retain-old", "Retain the volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainOld, m.ReleaseOld)},
		fence:      {c.step(step.Routine, "reserve", "Fence %s", v1alpha1.ReasonFenced, m.Reserve, m.Unfence)},
		transfer:   {c.step(step.Prominent, "await-detached", "Wait until the volume of %s is detached", "", m.AwaitDetached, nil)},
		cutOver:    {commit},
		bind:       {c.step(step.Routine, "bind", "Bind %s", v1alpha1.ReasonCutOver, m.Bind, nil)},
		tidy:       {c.step(step.Routine, "restore-managers", "Give the fields of %s back to their managers", "", m.Record, nil)},
		releaseOld: {c.step(step.Routine, "release-old", "Restore the reclaim policy of %s", v1alpha1.ReasonCleanedUp, m.ReleaseOld, nil)},
	}}
}
