package volume

import (
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/mover"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// Group is claims that share one stop, because they share a consumer.
type Group struct {
	Claims    []*Claim   `json:"claims"`
	Consumers []Consumer `json:"consumers,omitempty"`
}

func (g *Group) namespace() string { return g.Claims[0].Namespace }

func (g *Group) names() []string {
	names := make([]string, len(g.Claims))
	for i, c := range g.Claims {
		names[i] = c.Name
	}
	return names
}

func (g *Group) name() string { return strings.Join(g.names(), ", ") }

// builder collects a group's steps.
type builder struct {
	group *Group
	steps []step.Step
	// suffix keeps the steps' names unique in a plan that spans namespaces.
	suffix string
}

func (b *builder) add(s step.Step) {
	namespace := b.group.namespace()
	s.Name += b.suffix
	s.Unit = namespace + "/" + b.group.name()
	s.Watch = []step.Watch{
		replace.PodWatch(namespace),
		{Resource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), Namespace: namespace},
		{Resource: batchv1.SchemeGroupVersion.WithResource("jobs"), Namespace: namespace},
	}
	for _, consumer := range b.group.Consumers {
		if consumer.Orphan {
			s.Watch = append(s.Watch, consumer.Watch())
		}
	}
	b.steps = append(b.steps, s)
}

// each adds a step for each claim.
func (b *builder) each(build func(*Claim) step.Step) {
	for _, c := range b.group.Claims {
		b.add(build(c))
	}
}

// consumers adds a step for each CronJob, or for each other consumer.
func (b *builder) consumers(cronJobs bool, build func(stopping) step.Step) {
	for _, consumer := range b.group.Consumers {
		if (consumer.Kind == "CronJob") == cronJobs {
			b.add(build(stopping{consumer, b.group}))
		}
	}
}

// Steps returns the steps that run beside the application, and those that stop it and cut over.
// With qualify, their names include the namespace.
func (g *Group) Steps(options Options, qualify bool) (warm, cutOver []step.Step) {
	var suffix string
	if qualify {
		suffix = " in " + g.namespace()
	}
	first, second := &builder{group: g, suffix: suffix}, &builder{group: g, suffix: suffix}
	first.warmCopy(options)
	second.catchUp(options)
	second.stop()
	second.cutOver(options)
	return first.steps, second.steps
}

func (b *builder) warmCopy(options Options) {
	warm := func(c *Claim) copying {
		if c.Exclusive {
			return copying{c, options, "warm", mover.Prepare}
		}
		return copying{c, options, "warm", mover.Warm}
	}
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Retain the volume of " + c.Name, Reason: v1alpha1.ReasonVolumeRetained, Do: c.retainOld, Undo: c.releaseOld}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Create a staging claim for " + c.Name, Reason: v1alpha1.ReasonClaimCreated, Do: c.createStaging, Undo: c.removeStaging}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Start the warm copy of " + c.Name, Reason: v1alpha1.ReasonCopyStarted, Do: warm(c).start, Undo: warm(c).remove}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Copy and verify " + c.Name, Reason: v1alpha1.ReasonCopied, Do: warm(c).finish}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Retain the new volume of " + c.Name, Reason: v1alpha1.ReasonVolumeRetained, Do: c.retainNew, Undo: c.releaseNew}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Remove the warm mover of " + c.Name, Reason: v1alpha1.ReasonCleanedUp, Do: warm(c).remove}
	})
}

// catchUp first waits for whatever may take long, and then copies again if the warm copy has aged.
func (b *builder) catchUp(options Options) {
	g := b.group
	b.consumers(true, func(s stopping) step.Step {
		return step.Step{Name: "Suspend " + s.key(), Reason: v1alpha1.ReasonConsumerStopped, Do: s.stop, Undo: s.start}
	})
	b.add(step.Step{Name: "Wait for Jobs that use " + g.name(), Do: g.awaitJobs, WaitsForJob: true})
	b.each(func(c *Claim) step.Step {
		again := copying{c, options, "again", mover.Warm}
		return step.Step{Name: "Catch up on " + c.Name + " if its copy has aged", Reason: v1alpha1.ReasonCopied, Do: again.ifStale, Undo: again.removeIfStarted}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Create a backup claim for " + c.Name, Reason: v1alpha1.ReasonClaimCreated, Do: c.createBackup, Undo: c.removeBackup}
	})
}

func (b *builder) stop() {
	g := b.group
	b.add(step.Step{Name: "Check who uses " + g.name(), Do: g.awaitCalm})
	b.consumers(false, func(s stopping) step.Step {
		return step.Step{Name: "Stop " + s.key(), Reason: v1alpha1.ReasonConsumerStopped, Do: s.stop, Undo: s.start}
	})
	b.add(step.Step{Name: "Wait until no pod mounts " + g.name(), Do: g.awaitStopped})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Fence " + c.Name, Reason: v1alpha1.ReasonFenced, Do: c.fence, Undo: c.unfence}
	})
	// A pod may have slipped in just before the fence.
	b.add(step.Step{Name: "See that no pod got past the fence of " + g.name(), Do: g.awaitStopped})
}

func (b *builder) cutOver(options Options) {
	final := func(c *Claim) copying { return copying{c, options, "final", mover.Final} }
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Start the final copy of " + c.Name, Reason: v1alpha1.ReasonCopyStarted, Do: final(c).start, Undo: final(c).discard}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Copy and verify the changes to " + c.Name, Reason: v1alpha1.ReasonCopied, Do: final(c).finish}
	})
	b.add(step.Step{Name: "Check the way is clear for " + b.group.name(), Do: b.group.finalCheck})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Cut over " + c.Name, Reason: v1alpha1.ReasonCutOver, Do: c.cutOver, Undo: c.undoCutOver, Commit: true}
	})
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Bind " + c.Name, Reason: v1alpha1.ReasonCutOver, Do: c.bind}
	})
	for _, cronJobs := range []bool{false, true} {
		b.consumers(cronJobs, func(s stopping) step.Step {
			return step.Step{Name: "Start " + s.key(), Reason: v1alpha1.ReasonConsumerStarted, Do: s.start}
		})
	}
	for _, c := range b.group.Claims {
		b.add(step.Step{Name: "Record the backup of " + c.Name, Do: c.settle})
		b.add(step.Step{Name: "Remove the final mover of " + c.Name, Reason: v1alpha1.ReasonCleanedUp, Do: final(c).remove})
		b.add(step.Step{Name: "Remove the staging claim of " + c.Name, Reason: v1alpha1.ReasonCleanedUp, Do: c.removeStaging})
		b.add(step.Step{Name: "Restore the reclaim policy of " + c.Name, Reason: v1alpha1.ReasonCleanedUp, Do: c.releaseNew})
	}
	// Last, since the old volumes' marks are what ties the group to the release.
	b.each(func(c *Claim) step.Step {
		return step.Step{Name: "Restore the reclaim policy of the backup of " + c.Name, Reason: v1alpha1.ReasonCleanedUp, Do: c.releaseOld}
	})
}
