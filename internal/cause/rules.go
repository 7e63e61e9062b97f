package cause

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// topic says which suspects a rule is for.
type topic int

const (
	// aboutPrerequisites is the release, for what comes before an attempt's outcome.
	aboutPrerequisites topic = iota
	aboutUnit
	aboutRefusal
	aboutObject
	aboutPod
	// aboutRevision is a pod whose own cause is known.
	aboutRevision
	// aboutRest is an object that neither it nor its pods have explained.
	aboutRest
	// aboutFailure is the release, if no suspect has explained it.
	aboutFailure
	aboutRemediation
)

// rules are all that we know. A suspect gets the first rule of its topic that fits. Causes are shown in this order too,
// so a fault comes before those that it can bring about. A rule makes no request, and returns nil if it does not fit.
var rules = []struct {
	about topic
	judge func(*suspect) *Cause
}{
	{aboutPrerequisites, suspended},
	{aboutPrerequisites, specUnseen},
	{aboutPrerequisites, invalidSpec},
	{aboutPrerequisites, sourceNotReady},
	{aboutPrerequisites, valuesNotReady},
	{aboutPrerequisites, storageForbidden},
	{aboutPrerequisites, clusterUnreachable},
	{aboutPrerequisites, leftPending},
	{aboutPrerequisites, attempting},

	{aboutUnit, dependencyCycle},
	{aboutUnit, dependencyMissing},
	{aboutUnit, unitNotReady},

	{aboutRefusal, webhookDown},
	{aboutRefusal, refusedAsTerminating},
	{aboutRefusal, blocker},
	{aboutRefusal, overQuota},
	{aboutRefusal, podSecurity},
	{aboutRefusal, refusedForReference},
	{aboutRefusal, forbidden},
	{aboutRefusal, denied},
	{aboutRefusal, fieldConflict},
	{aboutRefusal, invalid},

	{aboutObject, terminating},
	{aboutObject, oldHook},
	{aboutObject, hookEndedLate},
	{aboutObject, claimNotBound},
	{aboutObject, resourceNotReady},
	{aboutObject, objectMissing},

	{aboutRevision, abandonedPod},

	{aboutPod, podTerminating},
	{aboutPod, podEvicted},
	{aboutPod, podLacksClaim},
	{aboutPod, volumeInUse},
	{aboutPod, unschedulable},
	{aboutPod, podLacksConfig},
	{aboutPod, configHasArrived},
	{aboutPod, imagePull},
	{aboutPod, mountFailed},
	{aboutPod, sandboxFailed},
	{aboutPod, cannotStart},
	{aboutPod, outOfMemory},
	{aboutPod, killedByProbe},
	{aboutPod, runFailed},
	{aboutPod, crashLoop},
	{aboutPod, stillRunning},
	{aboutPod, probeFailing},
	{aboutPod, readinessGate},
	{aboutPod, nodeSilent},
	{aboutPod, stillPulling},

	{aboutRest, templateLacksConfig},
	{aboutRest, jobFailed},
	{aboutRest, noAddress},
	{aboutRest, notReady},

	{aboutFailure, uninstalling},
	{aboutFailure, dependenciesReady},
	{aboutFailure, recordTooLarge},
	{aboutFailure, kindNotServed},
	{aboutFailure, namespaceMissing},
	{aboutFailure, rightMissing},
	{aboutFailure, apiServiceDown},
	{aboutFailure, renderFailed},
	{aboutFailure, unlocked},
	{aboutFailure, needsPlan},
	{aboutFailure, hasPassed},
	{aboutFailure, hookUnseen},
	{aboutFailure, undone},
	{aboutFailure, notReconciled},
	{aboutFailure, unknown},

	{aboutRemediation, remediationFailed},
}

// first returns the cause of the first rule that fits, as a list of one, or nil.
func (s *suspect) first(about topic) []Cause {
	for rank, rule := range rules {
		if rule.about != about {
			continue
		}
		if c := rule.judge(s); c != nil {
			c.rank = rank
			s.complete(c)
			return []Cause{*c}
		}
	}
	return nil
}

// complete fills in what is the same for every rule.
func (s *suspect) complete(c *Cause) {
	top := s.top()
	c.Object, c.awaited = cmp.Or(c.Object, s.ref), top.awaited
	if top.ref != s.self() && top.ref != c.Object && !c.isOver {
		c.Owner = top.ref
	}
	if top.hook != nil && c.Reason != HookFailed && c.Reason != TestFailed {
		c.Evidence = append(c.Evidence, fmt.Sprintf("Helm has waited for %s.", top.role()))
	}
	if hook := s.laterHook(); hook != "" && top.hook == nil && slices.Contains([]Reason{StillRunning, CrashLoop, ProbeFailing}, c.Reason) {
		c.Advice += fmt.Sprintf(" If it waits for the hook %s, that is a deadlock, because Helm runs that hook only once all is ready. "+
			"In that case, set disableWait under spec.install and spec.upgrade.", hook)
	}
	if s.recalled {
		c.Evidence = append(c.Evidence, fmt.Sprintf("Pod %s is gone, so this is taken from its events.", s.pod.Name))
	}
	c.Evidence = slices.DeleteFunc(c.Evidence, func(text string) bool { return text == "" })
	c.Detail = kube.Shorten(c.Detail, 500)
	c.Remote = c.Remote || s.remote && c.Object != s.self()
	for i := range c.Commands {
		c.Commands[i].Remote = c.Remote && c.Commands[i].Program == "kubectl" && !slices.Equal(c.Commands[i].Args, describe(s.self()).Args)
	}
}

// causes follows a suspect down to its causes.
func (s *suspect) causes() []Cause {
	found := s.first(s.topic)
	switch {
	case s.topic == aboutPod:
		if found != nil {
			s.own = &found[0]
		}
		stale := s.first(aboutRevision)
		if stale != nil && !s.undone {
			return stale
		}
		// After a rollback, the abandoned pod's own fault is why the upgrade has failed.
		if stale != nil && stale[0].Reason == AbandonedPod && s.attempt != nil && !s.isMendedByAttempt() {
			stale[0].doubtful = true
			stale[0].Advice += " That only ends the rollback. A retry may bring the same pod back, until you correct the chart or its values."
		}
		return append(stale, s.withReplacement(found, stale != nil)...)
	case found != nil || s.topic != aboutObject:
		return found
	}
	for _, part := range s.parts {
		found = append(found, part.causes()...)
	}
	if found == nil {
		return s.first(aboutRest)
	}
	return found
}

// MaxCauses bounds a diagnosis. A longer list helps nobody.
const MaxCauses = 10

// judge turns the facts into a diagnosis.
func (f *facts) judge() *Diagnosis {
	release := &suspect{facts: f, ref: f.self()}
	before := release.first(aboutPrerequisites)
	var found []Cause
	for _, s := range f.suspects {
		causes := s.causes()
		f.unsure = f.unsure || s.awaited && causes == nil
		found = append(found, causes...)
	}
	if f.unsure {
		found = slices.DeleteFunc(found, func(c Cause) bool { return c.isOver })
	}
	if len(found) == 0 {
		found = release.first(aboutFailure)
	}
	found = sorted(found)
	if f.isUnderWay() && before != nil && before[0].Reason == Progressing && found[0].Reason != Unknown && !f.isYoung() {
		// A release that Flux retries for ever is nearly always in an attempt, and waiting will not help it.
		found = append(found, before...)
	} else {
		found = slices.Concat(before, found, release.first(aboutRemediation))
	}
	// That one fault is over means nothing while there is another.
	if slices.ContainsFunc(found, func(c Cause) bool { return !c.isOver }) {
		found = slices.DeleteFunc(found, func(c Cause) bool { return c.isOver })
	}
	if before != nil {
		found = slices.DeleteFunc(found, func(c Cause) bool {
			return c.rank != before[0].rank && c.Object == f.self() && (c.Reason == Unknown || c.Reason == NotReconciled || c.Reason == Progressing)
		})
	}
	found = merged(found)
	return &Diagnosis{Causes: found[:min(len(found), MaxCauses)], Unseen: f.unseen, Standstill: f.standstill(found), retry: f.retry()}
}

// sorted puts first what is certain and known, and then what Flux has named.
func sorted(causes []Cause) []Cause {
	last := func(condition bool) int {
		if condition {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(causes, func(a, b Cause) int {
		return cmp.Or(last(a.doubtful)-last(b.doubtful), last(a.Reason == Unknown)-last(b.Reason == Unknown), last(!a.awaited)-last(!b.awaited), a.rank-b.rank)
	})
	return causes
}

// merged says each cause once. The pods of one workload count as one object.
func merged(causes []Cause) (kept []Cause) {
	type key struct {
		reason Reason
		object kube.Ref
	}
	seen := map[key]bool{}
	for _, c := range causes {
		k := key{c.Reason, c.Object}
		if c.Object.Is(kube.Pods) && c.Owner.Name != "" {
			k.object = c.Owner
		}
		if !seen[k] {
			kept, seen[k] = append(kept, c), true
		}
	}
	return kept
}
