package schedules

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// A telling is the setting in which the controller says something.
type telling struct {
	// scenario is nil for the second release.
	scenario *scenario
	deeds    *deeds
	plan     string
	// start is the cluster when the plan began.
	start *view
	// changes are the plan's writes to anything but its own records and the HelmRelease.
	changes []string
	// otherPlanRuns is set while another plan may have stopped the workload.
	otherPlanRuns bool
}

// A statement is something that messages say, and the test of it. m holds the pattern's matches.
type statement struct {
	pattern *regexp.Regexp
	check   func(t *telling, v *view, m []string) error
}

// says compiles a pattern in which OBJECT matches a kind and a name.
func says(pattern string) *regexp.Regexp {
	return regexp.MustCompile(strings.ReplaceAll(pattern, "OBJECT", `(\w+) [\w-]+/([\w-]+)`))
}

var statements = []statement{
	{says(`Everything was put back`), func(t *telling, v *view, _ []string) error { return t.asAtTheStart(v) }},
	{says(`(?:The copy is kept|The volume stays on Retain), and all else was put back`), func(t *telling, v *view, _ []string) error {
		return errors.Join(t.workloadStarted(v), t.hasOldVolumes(v))
	}},
	{says(`Nothing was changed`), func(t *telling, v *view, _ []string) error {
		return errors.Join(t.asAtTheStart(v), unless(len(t.changes) == 0, "the plan has written %v", t.changes))
	}},
	{says(`succeeded: the release is Ready on revision (\d+)`), func(t *telling, v *view, m []string) error {
		return errors.Join(wasDeployed(v, m[1]), t.nothingLeft(v), t.workloadStarted(v))
	}},
	{says(`succeeded: these claims were changed to follow their template: ([\w, -]+)`), func(t *telling, v *view, m []string) (err error) {
		for name := range strings.SplitSeq(m[1], ", ") {
			before, now := t.start.claims[name], v.claims[name]
			err = errors.Join(err, unless(before == nil || now == nil || !reflect.DeepEqual(before.Spec, now.Spec), "claim %s is as it was", name))
		}
		return errors.Join(err, t.nothingLeft(v), t.workloadStarted(v))
	}},
	{says(`succeeded: (?:the upgrade may be merged, since the moves of these claims are armed|the data of these claims is under their new names): ([\w-]+)`), func(t *telling, v *view, m []string) error {
		heir, before := v.claims[t.scenario.heir.name], t.start.volumeOf(m[1])
		return errors.Join(unless(heir != nil && before != nil && heir.Spec.VolumeName == before.Name, "the new claim does not name the volume"), t.workloadStarted(v))
	}},
	{says(`OBJECT has grown to (\w+)$`), func(_ *telling, v *view, m []string) error {
		claim := v.claims[m[2]]
		return unless(claim == nil || claim.Status.Capacity.Storage().String() == m[3], "it has another size")
	}},
	{says(`Helm has deployed revision (\d+) since`), func(_ *telling, v *view, m []string) error { return wasDeployed(v, m[1]) }},
	{says(`Set volume ([\w-]+) of claim [\w-]+ (?:back )?to (\w+)`), func(_ *telling, v *view, m []string) error {
		volume := v.volumes[m[1]]
		return unless(volume == nil || string(volume.Spec.PersistentVolumeReclaimPolicy) == m[2], "it has another policy")
	}},
	{says(`Lifted our hold`), func(_ *telling, v *view, _ []string) error {
		return unless(!v.release.Spec.Suspend, "the release is suspended, and no actor suspends it")
	}},
	{says(`Scaled OBJECT (?:back|from \d+) to (\d+)`), func(_ *telling, v *view, m []string) error {
		size := v.value(ref{m[1], m[2]}, "spec.replicas")
		return unless(fmt.Sprint(size) == m[3], "its size is %v", size)
	}},
	{says(`Cut OBJECT over to volume ([\w-]+)`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[2], m[3]) }},
	{says(`Cut OBJECT over .*Backup claim ([\w-]+) holds the old volume`), func(t *telling, v *view, m []string) error {
		return hasVolume(v, m[3], t.start.claims[m[2]].Spec.VolumeName)
	}},
	{says(`Kept backup claim [\w-]+/([\w-]+): it holds the old volume of ([\w-]+)`), func(t *telling, v *view, m []string) error {
		return hasVolume(v, m[1], t.start.claims[m[2]].Spec.VolumeName)
	}},
	{says(`volume ([\w-]+) now belongs to backup claim ([\w-]+)`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[2], m[1]) }},
	{says(`Bound OBJECT to its volume ([\w-]+) again`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[2], m[3]) }},
	{says(`Fenced OBJECT: no pod can mount volume ([\w-]+)`), func(_ *telling, v *view, m []string) error {
		return unless(!v.holds(m[2], m[3]), "the claim has it")
	}},
	{says(`Handed volume ([\w-]+) from OBJECT over to claim ([\w-]+)`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[4], m[1]) }},
	{says(`Handing volume ([\w-]+) from claim [\w-]+/([\w-]+) over`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[2], m[1]) }},
	{says(`Gave volume ([\w-]+) back to OBJECT`), func(_ *telling, v *view, m []string) error { return hasVolume(v, m[3], m[1]) }},
	{says(`([Cc]laim|Job) [\w-]+/(\w+-[\w-]+) is gone`), func(_ *telling, v *view, m []string) error {
		kind := claimKind
		if m[1] == "Job" {
			kind = m[1]
		}
		return unless(v.objects[ref{kind, m[2]}] == nil, "it is there")
	}},
	{says(`Created (VolumeSnapshot) [\w-]+/([\w-]+) of`), func(_ *telling, v *view, m []string) error {
		return unless(v.objects[ref{m[1], m[2]}] != nil, "it is missing")
	}},
	{says(`Created claim [\w-]+/([\w-]+) from the snapshot`), func(_ *telling, v *view, m []string) error {
		return unless(v.claims[m[1]] != nil && v.claims[m[1]].Spec.DataSource != nil, "it is missing, or has no source")
	}},
	{says(`(VolumeSnapshot) [\w-]+/([\w-]+) is gone`), func(_ *telling, v *view, m []string) error {
		return unless(v.objects[ref{m[1], m[2]}] == nil, "it is there")
	}},
	{says(`somebody else has deleted the (snapshot|clone) of`), func(t *telling, _ *view, m []string) error {
		return unless(slices.ContainsFunc(t.deeds.removed, func(name string) bool { return strings.Contains(name, "-"+m[1]+"-") }), "no actor has")
	}},
	{says(`would have exceeded the max-downtime of (\w+)`), func(_ *telling, v *view, m []string) error {
		return unless(v.release.Annotations[v1alpha1.MaxDowntimeAnnotation] == m[1], "that is not the limit")
	}},
	{says(`Recreated OBJECT with`), func(t *telling, v *view, m []string) error {
		return unless(t.made(v.objects[ref{m[1], m[2]}]), "it is missing, or not the plan's")
	}},
	{says(`(?:Put|Found) OBJECT back`), func(t *telling, v *view, m []string) error {
		live := v.objects[ref{m[1], m[2]}]
		return unless(live != nil && !t.made(live), "it is missing, or still the plan's")
	}},
	{says(`OBJECT is there again`), func(_ *telling, v *view, m []string) error {
		return unless(v.objects[ref{m[1], m[2]}] != nil, "it is missing")
	}},
}

// alwaysChecked are reasons whose events must make a known statement, so that a new wording cannot switch the checks off.
var alwaysChecked = []string{v1alpha1.ReasonSucceeded, v1alpha1.ReasonResumed, v1alpha1.ReasonFenced, v1alpha1.ReasonCutOver, v1alpha1.ReasonConsumerStarted}

// statementsIn returns those that a message makes.
func statementsIn(message string) []statement {
	return slices.DeleteFunc(slices.Clone(statements), func(s statement) bool { return !s.pattern.MatchString(message) })
}

// messageIsTrue wants each statement to hold in one of the views: the cluster as the message is sent, and as it was
// before each move that the controller cannot have seen.
func messageIsTrue(message string, t *telling, views ...*view) (err error) {
	for _, s := range statementsIn(message) {
		m := s.pattern.FindStringSubmatch(message)
		if !slices.ContainsFunc(views, func(v *view) bool { return s.check(t, v, m) == nil }) {
			err = errors.Join(err, fmt.Errorf("%q, but %w", message, s.check(t, views[0], m)))
		}
	}
	return err
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func wasDeployed(v *view, number string) error {
	return unless(slices.ContainsFunc(v.revisions, func(r revision) bool { return r.deployed && strconv.Itoa(r.number) == number }), "Helm has not deployed it")
}

func hasVolume(v *view, claim, volume string) error {
	return unless(v.holds(claim, volume), "claim %s does not have volume %s", claim, volume)
}

func (t *telling) made(o *object) bool {
	return o != nil && o.GetAnnotations()[v1alpha1.PlanAnnotation] == t.plan
}

// asAtTheStart allows for what actors and Helm have changed, but for nothing of the plan's.
func (t *telling) asAtTheStart(v *view) error {
	err := errors.Join(t.nothingLeft(v), t.workloadStarted(v))
	for name, live := range v.objects {
		ours := t.made(live) && !t.made(t.start.objects[name])
		err = errors.Join(err, unless(!ours, "%s is still as the plan made it", name))
	}
	for name, claim := range t.start.claims {
		before := t.start.volumeOf(name)
		if before == nil || claim.Labels[v1alpha1.RoleLabel] != "" || (name == sharedClaim) != (t.scenario == nil) {
			continue
		}
		if t.scenario != nil && t.scenario.heir == (ref{claimKind, name}) {
			// The empty claim comes back with another volume.
			continue
		}
		now := v.volumeOf(name)
		err = errors.Join(err, hasVolume(v, name, before.Name), unless(
			now == nil || t.deeds.retained || now.Spec.PersistentVolumeReclaimPolicy == before.Spec.PersistentVolumeReclaimPolicy, "the volume of %s has another reclaim policy", name))
	}
	if s := t.scenario; s != nil && t.deeds.replaced[s.blocker] == 0 && v.newest().number == t.start.newest().number {
		before, now := t.start.value(s.blocker, s.field), v.value(s.blocker, s.field)
		err = errors.Join(err, unless(reflect.DeepEqual(before, now), "%s of %s is %v, and was %v", s.field, s.blocker, now, before))
	}
	return err
}

func (t *telling) hasOldVolumes(v *view) (err error) {
	for name, claim := range t.start.claims {
		if before := t.start.volumeOf(name); before != nil && claim.Labels[v1alpha1.RoleLabel] == "" && (name == sharedClaim) == (t.scenario == nil) {
			err = errors.Join(err, hasVolume(v, name, before.Name))
		}
	}
	return err
}

func (t *telling) nothingLeft(v *view) (err error) {
	for name, live := range v.objects {
		labels := live.GetLabels()
		helper := slices.Contains([]string{v1alpha1.RoleMover, v1alpha1.RoleStaging, v1alpha1.RoleSnapshot, v1alpha1.RoleClone}, labels[v1alpha1.RoleLabel])
		err = errors.Join(err, unless(!helper || labels[v1alpha1.PlanLabel] != t.plan, "%s is left", name))
	}
	for name, volume := range v.volumes {
		err = errors.Join(err, unless(!strings.Contains(volume.Annotations[v1alpha1.MigrationAnnotation], "/"+t.plan+"/"), "volume %s is still marked", name))
	}
	return err
}

func (t *telling) workloadStarted(v *view) error {
	if t.scenario == nil || t.scenario.replicas == 0 || t.otherPlanRuns {
		return nil
	}
	return hasItsSize(v, t.scenario, t.deeds)
}
