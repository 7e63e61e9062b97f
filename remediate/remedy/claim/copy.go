package claim

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/remedy/claim/volume"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// copying moves the files to a new volume, and gives that the claim's name.
type copying struct {
	// warm copies while the application runs, so that the stop is only for the last changes.
	warm bool
}

func (s copying) name() string {
	if s.warm {
		return "warm-copy"
	}
	return "cold-copy"
}

func (s copying) fits(_ context.Context, c *candidate) (bool, error) {
	exclusive := slices.Contains(c.live.Spec.AccessModes, corev1.ReadWriteOncePod)
	return ptr.Deref(c.live.Spec.VolumeMode, "") != corev1.PersistentVolumeBlock && !(s.warm && exclusive), nil
}

func (s copying) plan(ctx context.Context, c *candidate) (string, error) {
	d := c.draft
	staging, err := c.Staging(c.live, "dry-run")
	if err != nil {
		return "", err
	}
	if err := checkStorage(ctx, d, c.live, staging, kube.Value(c.Target, "spec.volumeName") != nil); err != nil {
		return "", err
	}
	use, err := c.usage(ctx)
	if err != nil {
		return "", err
	}
	if use.Pod != nil {
		c.Mover = copier.PlacementOf(use.Pod, c.Name)
	}
	if err := c.work.checkQuota(ctx, d.Client, c.live, staging); err != nil {
		return "", err
	}
	if err := c.Mover.Admit(ctx, d.Cluster, &c.Claim, d.Mover); err != nil {
		return "", err
	}
	if err := d.Client.Create(ctx, staging, client.DryRunAll); err != nil {
		return "", fmt.Errorf("the staging claim is refused: %w", err)
	}
	if err := volume.Handling.Prove(ctx, d.Client, c.blocker.Graft(), c.blocker.Live); err != nil {
		return "", err
	}
	c.join(use.Consumers)
	d.Need(c.Needs("get", "watch", "create", "patch", "delete"), kube.Jobs.In(c.Namespace).Needs("get", "watch", "create", "delete"))
	d.OwnNeeds = append(d.OwnNeeds, kube.Ref{APIVersion: "v1", Kind: "PersistentVolume"}.Needs("get", "patch")...)
	return s.impact(c, use), nil
}

func checkStorage(ctx context.Context, d *remedy.Draft, live, staging *corev1.PersistentVolumeClaim, pinned bool) error {
	class := ptr.Deref(staging.Spec.StorageClassName, "")
	switch {
	case live.Status.Phase != corev1.ClaimBound:
		return step.Failf("it is %s: bind it to its volume %s again, or delete it", live.Status.Phase, live.Spec.VolumeName)
	case pinned || staging.Spec.Selector != nil:
		return step.Failf("the chart ties it to a volume by volumeName or a selector, so it cannot move to a new one: " +
			"provide that volume yourself, under a claim of another name")
	case volume.ForeignFinalizer(live) != "":
		return step.Failf("the finalizer %s would keep it from being replaced: wait for its controller to take it off, or ask it to", volume.ForeignFinalizer(live))
	case class == "":
		return step.Failf("it has no storage class to provide a new volume: set storageClassName in the chart's values")
	}
	found, err := kube.Find(ctx, d.Own, "", class, &storagev1.StorageClass{})
	if !found && err == nil {
		return step.Failf("storage class %s does not exist: create it, or name another in the chart's values", class)
	}
	return err
}

func (s copying) impact(c *candidate, use consumer.Usage) string {
	var stopped []string
	for _, user := range use.Consumers {
		if c.StatefulSet == user.Name && user.Orphan {
			stopped = append(stopped, fmt.Sprintf("pod %s-%d", user.Name, kube.Ordinal(c.Name)))
		} else {
			stopped = append(stopped, user.Kind+" "+user.Name)
		}
	}
	size, who := c.live.Status.Capacity.Storage(), strings.Join(stopped, ", ")
	text := fmt.Sprintf("Copies up to %s while the application runs, then stops %s for the last changes.", size, who)
	if len(stopped) == 0 {
		text = fmt.Sprintf("Copies up to %s. No workload has to stop.", size)
	} else if !s.warm {
		text = fmt.Sprintf("Stops %s for the whole copy of up to %s, because the claim is ReadWriteOncePod.", who, size)
	}
	if use.Rolling != "" {
		text += " Deployment " + use.Rolling + " is in the middle of a rollout, and only its new pods will start again."
	}
	if use.Jobs {
		text += " Waits for Jobs that use it, and deletes their finished pods."
	}
	return text + " The old volume stays, in a backup claim."
}

func (s copying) share(c *planned, setup remedy.Setup) share {
	m, firstPass := c.Move(setup.Notes), mover.Prepare
	if s.warm {
		firstPass = mover.Warm
	}
	movers := copier.New(m, c.Mover, setup)
	warm, again, final := movers.As("warm", firstPass), movers.As("again", firstPass), movers.As("final", mover.Final)
	shown := func(action, title, reason string, do, undo step.Func) step.Step {
		return step.Step{ID: action + "/" + c.ID(), Title: fmt.Sprintf(title, c.Name), Reason: reason, Do: do, Undo: undo}
	}
	routine := func(action, title, reason string, do, undo step.Func) step.Step {
		s := shown(action, title, reason, do, undo)
		s.Routine = true
		return s
	}
	commit := shown("cut-over", "Cut over %s", v1alpha1.ReasonCutOver, m.CutOver, m.UndoCutOver)
	commit.Commit = true
	return share{beforeStop: m.CheckStop, beforeCutOver: m.CheckCutOver, atEnd: m.Verify, steps: map[phase][]step.Step{
		launch: {
			routine("retain-old", "Retain the volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainOld, m.ReleaseOld),
			routine("create-staging", "Create a staging claim for %s", v1alpha1.ReasonClaimCreated, m.CreateStaging, m.RemoveStaging),
			routine("start-warm", "Start the warm copy of %s", v1alpha1.ReasonCopyStarted, warm.Start, warm.Remove),
		},
		prepared: {
			shown("copy-warm", "Copy and verify %s", v1alpha1.ReasonCopied, warm.Finish, nil),
			routine("retain-new", "Retain the new volume of %s", v1alpha1.ReasonVolumeRetained, m.RetainNew, m.ReleaseNew),
			routine("remove-warm", "Remove the warm mover of %s", v1alpha1.ReasonCleanedUp, warm.Remove, nil),
		},
		beforeStop: {
			routine("catch-up", "Catch up on %s if its copy has aged", v1alpha1.ReasonCopied, again.CatchUp, again.UndoCatchUp),
			shown("create-backup", "Create a backup claim for %s", v1alpha1.ReasonClaimCreated, m.CreateBackup, m.RemoveBackup),
		},
		fence:      {routine("fence", "Fence %s", v1alpha1.ReasonFenced, m.Fence, m.Unfence)},
		launchLast: {routine("start-final", "Start the final copy of %s", v1alpha1.ReasonCopyStarted, final.Start, final.Discard)},
		transfer:   {shown("copy-final", "Copy and verify the changes to %s", v1alpha1.ReasonCopied, final.Finish, nil)},
		cutOver:    {commit},
		bind:       {routine("bind", "Bind %s", v1alpha1.ReasonCutOver, m.Bind, nil)},
		tidy: {
			routine("record-backup", "Record the backup of %s", "", m.Record, nil),
			routine("remove-final", "Remove the final mover of %s", v1alpha1.ReasonCleanedUp, final.Remove, nil),
			routine("remove-staging", "Remove the staging claim of %s", v1alpha1.ReasonCleanedUp, m.RemoveStaging, nil),
			routine("release-new", "Restore the reclaim policy of %s", v1alpha1.ReasonCleanedUp, m.ReleaseNew, nil),
		},
		// Last, since the old volumes' marks are the first proof that the group is the release's.
		release: {routine("release-old", "Restore the reclaim policy of the backup of %s", v1alpha1.ReasonCleanedUp, m.ReleaseOld, nil)},
	}}
}
