package claim

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/loss"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/consumer"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

// Move takes a claim's data to a claim of another name. Its work is stored with Remedy's.
var Move = &remedy.Remedy{Name: v1alpha1.MoveClaim, Explain: explain, Plan: planMove, Steps: steps}

const classField = "spec.storageClassName"

// Renames reports whether the target uses the new claim of a move in the place of the old one.
func Renames(target *release.Target, move terms.Move) bool {
	return loss.Replaces(target, move.Old(), move.New())
}

// IsLinked reports whether a move is armed or made, so that its data is safe from the upgrade.
func IsLinked(ctx context.Context, d *remedy.Draft, move terms.Move) (bool, error) {
	_, linked, err := volume.IsLinked(ctx, d.Cluster, d.Owner, move)
	return linked, err
}

// FindMove returns the blocker for a move that the target needs, or nil. The others are the blockers that have been found so far.
func FindMove(ctx context.Context, d *remedy.Draft, move terms.Move, others []*remedy.Blocker) (*remedy.Blocker, error) {
	if !Renames(d.Target, move) {
		return nil, nil
	}
	l, linked, err := volume.IsLinked(ctx, d.Cluster, d.Owner, move)
	if err != nil {
		return nil, err
	}
	// An armed move is made during the retry, unless Helm would refuse the reserved claim, or a repair needs the data first.
	if linked && (l.HasMoved() || !slices.ContainsFunc(others, func(b *remedy.Blocker) bool { return b.Ref == move.New() || makesEither(b, move) })) {
		return nil, nil
	}
	b, err := moveBlocker(ctx, d, move)
	if b == nil {
		return nil, err
	}
	b.Heir, b.HeirMadeBy = loss.Definition(d.Target.Wanted(), move.New())
	b.Target = b.Heir.DeepCopy()
	kube.Unset(b.Target, "spec.volumeName")
	live, want := kube.As[corev1.PersistentVolumeClaim](b.Live), kube.As[corev1.PersistentVolumeClaim](b.Heir)
	if !fitsVolume(live, want) {
		for _, path := range []string{modesField, classField, sizeField} {
			if kube.Value(b.Target, path) != nil && !kube.Same(b.Live, b.Target, path) {
				b.Fields = append(b.Fields, path)
			}
		}
		b.Shown = append(b.Shown, v1alpha1.Change{Field: "spec", Old: kube.DescribeClaim(live), New: kube.DescribeClaim(want)})
	}
	return b, nil
}

// FindArming returns the blocker for a move that a deployed release asks for, or nil if that is armed or over.
// If the upgrade has come first and has left the old claim, the move is made at once.
func FindArming(ctx context.Context, d *remedy.Draft, move terms.Move) (*remedy.Blocker, error) {
	if Renames(d.Target, move) {
		return FindMove(ctx, d, move, nil)
	}
	if linked, err := IsLinked(ctx, d, move); linked || err != nil {
		return nil, err
	}
	b, err := moveBlocker(ctx, d, move)
	if made, _ := loss.Definition(d.Target.Wanted(), move.New()); b != nil && made != nil {
		b.Advice = fmt.Sprintf("The chart has claim %s already, and still uses this one. Name a claim that only the next chart has.", move.To)
	}
	return b, err
}

func makesEither(b *remedy.Blocker, move terms.Move) bool {
	if !b.Is(kube.StatefulSets) || b.Namespace != move.Namespace || b.Target == nil {
		return false
	}
	_, old := kube.TemplateOf(kube.As[appsv1.StatefulSet](b.Live), move.From)
	_, next := kube.TemplateOf(kube.As[appsv1.StatefulSet](b.Target), move.To)
	return old || next
}

// moveBlocker returns the old claim as a blocker, or nil if it has no data to move.
func moveBlocker(ctx context.Context, d *remedy.Draft, move terms.Move) (*remedy.Blocker, error) {
	live, err := move.Old().Get(ctx, d.Client)
	if live == nil || kube.Text(live, "spec.volumeName") == "" {
		return nil, err
	}
	defined, err := definitionOf(ctx, d, move.Old(), live)
	if err != nil {
		return nil, err
	}
	b := d.Table.NewBlocker(live)
	b.Remedy, b.MadeBy, b.Move, b.Target = Move, defined.statefulSet, &move, kube.Fresh(live)
	b.Shown = []v1alpha1.Change{{Field: "metadata.name", Old: move.From, New: move.To}}
	b.Cause = fmt.Sprintf("The annotation %s moves its data to claim %s.", v1alpha1.MoveClaimsAnnotation, move.To)
	return b, nil
}

// fitsVolume reports whether the volume of a claim offers all that another claim asks for. A claim that names no class takes any.
func fitsVolume(live, want *corev1.PersistentVolumeClaim) bool {
	class := ptr.Deref(live.Spec.StorageClassName, "")
	modes, size := live.Status.AccessModes, live.Status.Capacity.Storage()
	return ptr.Deref(want.Spec.StorageClassName, class) == class && want.Spec.Resources.Requests.Storage().Cmp(*size) <= 0 &&
		!slices.ContainsFunc(want.Spec.AccessModes, func(mode corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(modes, mode) })
}

func planMove(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	c := newCandidate(d, b)
	d.Used.Moves, d.Shared = append(d.Used.Moves, *b.Move), append(d.Shared, b.Ref, b.Move.New())
	c.Heir = c.newHeir()
	if err := cmp.Or(c.checkNotDeleted(), c.checkReplaceable(), c.readVolume(ctx), c.checkHeir()); err != nil {
		return "", err
	}
	use, err := c.usage(ctx)
	if err != nil {
		return "", err
	}
	existing, err := c.planExisting(ctx, use)
	if err != nil {
		return "", err
	}
	if c.Inspector.Account != "" {
		existing += c.disclose(c.Inspector)
	}
	impact := ""
	switch s := (copying{warm: c.whyCold() == ""}); {
	case b.Heir == nil:
		impact, err = c.planArming(use)
	case len(b.Fields) > 0:
		c.Strategy = movePrefix + s.name()
		impact, err = s.plan(ctx, c)
		impact = "Its volume does not fit claim " + c.Heir.Name + ". " + impact
	default:
		c.Strategy, c.InPlace, err = handOver, true, c.weighStop(use, shortStop)
		c.join(use.Consumers)
		stop := "No workload has to stop."
		if who := c.stopped(use); who != "" {
			stop = "Stops " + who + " for as long as a restart takes."
		}
		impact = fmt.Sprintf("Hands its volume over to claim %s, and copies nothing. %s%s", c.Heir.Name, stop, consumerNotes(use))
	}
	for _, ref := range c.Heir.Leaving {
		impact += fmt.Sprintf(" The pods of %s %s do not start again, since the chart does not give them the new claim.", ref.Kind, ref.Name)
	}
	return kube.Sentences(impact, existing), err
}

// newHeir returns the claim to create. Helm adds the chart's own labels and annotations when it takes the claim over.
func (c *candidate) newHeir() *volume.Heir {
	b, d := c.blocker, c.draft
	claim := &corev1.PersistentVolumeClaim{Spec: *c.live.Spec.DeepCopy()}
	switch {
	case b.Heir == nil:
		claim.Spec.Selector, claim.Spec.DataSource, claim.Spec.DataSourceRef = nil, nil, nil
		release.Own(claim, d.Release.Namespace, d.Release.Name)
	case b.HeirMadeBy != "":
		claim = kube.As[corev1.PersistentVolumeClaim](b.Heir)
	default:
		want := kube.As[corev1.PersistentVolumeClaim](b.Heir)
		claim.Spec, claim.Labels = want.Spec, d.Owner.Labels()
		release.Own(claim, d.Release.Namespace, d.Release.Name)
		// This annotation cannot be added later.
		if class, set := want.Annotations[corev1.BetaStorageClassAnnotation]; set {
			claim.Annotations = labels.Merge(claim.Annotations, labels.Set{corev1.BetaStorageClassAnnotation: class})
		}
	}
	claim.Spec.VolumeName, claim.Spec.StorageClassName = "", cmp.Or(claim.Spec.StorageClassName, c.live.Spec.StorageClassName, new(""))
	return &volume.Heir{Name: b.Move.To, Labels: claim.Labels, Annotations: claim.Annotations, Spec: claim.Spec, StatefulSet: b.HeirMadeBy}
}

// checkHeir fails if the chart's new claim cannot have the data.
func (c *candidate) checkHeir() error {
	d, b := c.draft, c.blocker
	if other := c.live.Annotations[v1alpha1.MoveAnnotation]; other != "" && other != b.Move.String() {
		return step.Failf("it is still part of the move %s, which has to end first", other)
	}
	if b.Heir == nil {
		return nil
	}
	const files = corev1.PersistentVolumeFilesystem
	switch named := kube.Text(b.Heir, "spec.volumeName"); {
	case d.Holds(b.Ref):
		return step.Failf("the chart still has it, and Helm would wait in vain for it to get a volume: take it out of the chart")
	case ptr.Deref(c.Heir.Spec.VolumeMode, files) != ptr.Deref(c.live.Spec.VolumeMode, files):
		return step.Failf("claim %s has another volumeMode: give it the same in the chart's values", c.Heir.Name)
	case named != "" && (named != c.Volume || len(b.Fields) > 0) && !isLookedUp(d.Target, b.Heir), c.Heir.Spec.Selector != nil && len(b.Fields) > 0:
		return step.Failf("the chart ties claim %s to a volume by volumeName or a selector: take that out of the chart's values", c.Heir.Name)
	case d.Target.Method == release.Replace && b.HeirMadeBy == "":
		return step.Failf("with force, Helm would be refused at claim %s. Set spec.upgrade.force to false in the HelmRelease", c.Heir.Name)
	}
	return nil
}

// addHeirsUsage adds the consumers of the new name to those of the old, and notes which of them the chart does not give the new claim.
func (c *candidate) addHeirsUsage(ctx context.Context, use *consumer.Usage) error {
	d, h := c.draft, c.Heir
	next, err := c.work.inventories[c.Namespace].UsageOf(h.Name, d.Owner)
	if err != nil {
		return fmt.Errorf("claim %s cannot be replaced: %w", h.Name, err)
	}
	h.InUse, h.Leaving = len(next.Consumers) > 0 || next.Jobs, nil
	use.Pod, use.Jobs = cmp.Or(use.Pod, next.Pod), use.Jobs || next.Jobs
	for _, user := range next.Consumers {
		if i := slices.IndexFunc(use.Consumers, func(known consumer.Consumer) bool { return known.Ref == user.Ref }); i >= 0 {
			use.Consumers[i].Orphan = use.Consumers[i].Orphan || user.Orphan
		} else {
			use.Consumers = append(use.Consumers, user)
		}
	}
	for i, user := range use.Consumers {
		live, err := user.Get(ctx, d.Client)
		switch {
		case user.ByHand || err == nil && live != nil && !d.Owner.Owns(live):
			return step.Failf("%s uses the data and is not this release's, so it would be left without it: take the claim out of that workload until the move is over", user)
		case err != nil:
			return err
		case c.blocker.Heir == nil:
		case !slices.ContainsFunc(d.Target.Wanted(), func(obj *kube.Object) bool {
			return kube.RefTo(obj) == user.Ref && loss.Uses([]*kube.Object{obj}, c.Names().New())
		}):
			h.Leaving = append(h.Leaving, user.Ref)
		default:
			// By the time of the stop, a repair may have given a StatefulSet the new claim's template.
			use.Consumers[i].Orphan = user.Orphan || user.Is(kube.StatefulSets) && user.Name == h.StatefulSet
			d.Need(user.Ref.Needs("patch"))
		}
	}
	return nil
}

// planExisting checks that the new name can be had, and says what becomes of a claim that has it.
func (c *candidate) planExisting(ctx context.Context, use consumer.Usage) (string, error) {
	d, h, ref := c.draft, c.Heir, c.Names().New()
	l, armed, err := volume.IsLinked(ctx, d.Cluster, d.Owner, c.Names())
	if err != nil {
		return "", err
	}
	wanted, live := h.Claim(c.Namespace), l.NewClaim
	h.Armed, wanted.Spec.VolumeName = armed, c.Volume
	accepted := d.Offered.AcceptsDeletion(ref, []kube.Ref{ref})
	if accepted != "" {
		d.Used.Deletions, c.blocker.Costs = append(d.Used.Deletions, accepted), append(c.blocker.Costs, "deletes "+ref.ID())
	}
	// The server looks at the name last.
	if err := client.IgnoreAlreadyExists(d.Client.Create(ctx, wanted, client.DryRunAll)); err != nil && (live == nil || !kube.IsOverQuota(err)) {
		return "", fmt.Errorf("claim %s is refused: %w", h.Name, err)
	}
	switch {
	case live == nil || live.Spec.VolumeName == c.Volume:
		return "", nil
	case !d.Owner.Owns(live) && (live.Labels[kube.NameLabel] != "" || h.StatefulSet == ""):
		return "", step.Failf("claim %s exists, and is not labelled as this release's: delete it if you do not need it", h.Name)
	case volume.ForeignFinalizer(live) != "":
		return "", step.Failf("the finalizer %s would keep claim %s from being replaced", volume.ForeignFinalizer(live), h.Name)
	}
	refusal := c.admitInspector(ctx, use, live)
	if h.Inspects = refusal == nil; refusal != nil && !step.IsFinal(refusal) {
		return "", refusal
	}
	c.heirHasVolume = live.Spec.VolumeName != ""
	way := fmt.Sprintf("If you do not need its data, list %s in the annotation %s", terms.DeletionEntry(ref), v1alpha1.AcceptDeletionAnnotation)
	switch {
	case accepted != "":
		h.Discards = live.UID
		return fmt.Sprintf("Deletes the existing claim %s with its data, as the annotation %s allows.", h.Name, v1alpha1.AcceptDeletionAnnotation), nil
	case live.Spec.VolumeName == "":
		return fmt.Sprintf("Replaces the existing claim %s, which has no volume.", h.Name), nil
	case refusal != nil:
		return "", step.Failf("claim %s exists, and cannot be proven empty: %v. %s", h.Name, refusal, way)
	case h.InUse:
		return fmt.Sprintf("Claim %s is in use already. It is replaced only if a mover finds no file on it in the stop, and otherwise the plan fails. %s.", h.Name, way), nil
	}
	return fmt.Sprintf("Replaces the existing claim %s, once a mover has found no file on it.", h.Name), nil
}

func (c *candidate) admitInspector(ctx context.Context, use consumer.Usage, live *corev1.PersistentVolumeClaim) error {
	if ptr.Deref(live.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return step.Failf("it is a raw block volume")
	}
	if use.Pod != nil {
		c.Inspector = copier.InspectorOf(use.Pod, c.Name, c.Heir.Name)
	}
	c.draft.Need(kube.Jobs.In(c.Namespace).Needs("get", "watch", "create", "delete"))
	return c.Inspector.Admit(ctx, c.draft.Cluster, &c.Claim, c.draft.Mover)
}

// planArming plans a move whose upgrade has not come yet.
func (c *candidate) planArming(use consumer.Usage) (string, error) {
	d := c.draft
	if len(use.Consumers) == 0 {
		return "", step.Failf("no workload uses it, so nothing would show when its volume is to be handed over: " +
			"give it the annotation helm.sh/resource-policy: keep, and the data is moved after the upgrade")
	}
	if c.Heir.InUse {
		return "", step.Failf("claim %s is in use too: name a claim that only the next chart has", c.Heir.Name)
	}
	c.Strategy = arm
	c.addAlone("get", "list", "create", "patch", "delete")
	d.Need(kube.Pods.In(c.Namespace).Needs("list", "delete"))
	d.OwnNeeds = append(d.OwnNeeds, kube.Ref{APIVersion: "v1", Kind: "PersistentVolume"}.Needs("get", "patch")...)
	return fmt.Sprintf("Nothing stops now. Sets its volume to Retain, and reserves the name %s. "+
		"When an upgrade gives the workloads that claim, the old pods of %s are deleted, and the volume is handed over.", c.Heir.Name, c.stopped(use)), nil
}
