package schedules

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/helm-remediator/helm-remediator/e2e/csi"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// deeds are what the actors have done, as far as the product is not to blame for it.
type deeds struct {
	// replaced holds the objects that an actor deleted, created or repaired, each with Helm's newest revision then.
	replaced map[ref]int
	// scaled is the size that an actor last gave the workload.
	scaled *int64
	// largest is the most pods that the workload has been asked for.
	largest int64
	// deleted holds the workload if an actor has taken it away.
	deleted ref
	// retained is set once an actor has put a volume on Retain.
	retained bool
	// removed holds the names of the objects that an actor has deleted.
	removed []string
	// lateRevert is set by a revert that came once a cut-over had begun, which is documented to run to its end.
	lateRevert bool
}

func (d *deeds) stopped(workload ref) bool {
	return d.deleted == workload || d.scaled != nil && *d.scaled == 0
}

// noWriteLost looks for the records on the volume that the claim has. Under Stuck, any one volume will do.
func noWriteLost(t *testing.T, v *view, claim string, acknowledged harness.Report, stuck bool) error {
	err := fmt.Errorf("claim %s has no volume", claim)
	if volume := v.volumeOf(claim); volume != nil {
		err = acknowledged.Verify(csi.FilesOf(t, volume))
	}
	for _, volume := range v.volumes {
		if stuck && err != nil && acknowledged.Verify(csi.FilesOf(t, volume)) == nil {
			return nil
		}
	}
	return err
}

// neverTwoWriters judges each moment at which the pods on a claim changed.
func neverTwoWriters(h *podHistory, allowed func(claim string) int64) error {
	for _, moment := range h.moments {
		writers := slices.DeleteFunc(slices.Clone(moment.pods), func(pod string) bool { return !h.ran.Has(pod) })
		if int64(len(writers)) > allowed(moment.claim) {
			return fmt.Errorf("the pods %v had claim %s at once", writers, moment.claim)
		}
	}
	return nil
}

// newerRevisionStands compares the live objects with the last revision that Helm has deployed since the install.
// A field may also have the value of a later revision, which failed half-way.
func newerRevisionStands(v *view, d *deeds) (err error) {
	var since []revision
	for i, r := range v.revisions {
		if r.deployed && r.number > 1 {
			since = v.revisions[i:]
		}
	}
	if since == nil {
		return nil
	}
	for name, wanted := range since[0].objects {
		if d.replaced[name] >= since[0].number || name.kind == claimKind && d.lateRevert {
			continue
		}
		live := v.objects[name]
		if live == nil {
			err = errors.Join(err, fmt.Errorf("%s of revision %d is missing", name, since[0].number))
			continue
		}
		wrong := differences("", wanted.Object, live.Object)
		for _, later := range since[1:] {
			if later.objects[name] != nil {
				wrong = wrong.Intersection(differences("", later.objects[name].Object, live.Object))
			}
		}
		if d.scaled != nil {
			wrong.Delete(".spec.replicas")
		}
		if wrong.Len() > 0 {
			err = errors.Join(err, fmt.Errorf("%s differs from revision %d in %v", name, since[0].number, sets.List(wrong)))
		}
	}
	return err
}

// differences returns the paths of the wanted values that live does not have.
func differences(path string, wanted, live any) sets.Set[string] {
	paths := sets.New[string]()
	switch wanted := wanted.(type) {
	case nil:
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key, value := range wanted {
			maps.Copy(paths, differences(path+"."+key, value, fields[key]))
		}
	case []any:
		items, _ := live.([]any)
		if len(items) < len(wanted) {
			return paths.Insert(path)
		}
		for i, value := range wanted {
			maps.Copy(paths, differences(fmt.Sprintf("%s[%d]", path, i), value, items[i]))
		}
	default:
		if wanted != live {
			paths.Insert(path)
		}
	}
	return paths
}

// noConsumerLeftStopped wants the workload ready at the chart's size, or at an actor's.
func noConsumerLeftStopped(v *view, s *scenario, d *deeds, stuck bool) error {
	if s.replicas == 0 || stuck || d.stopped(s.workload) {
		return nil
	}
	if err := hasItsSize(v, s, d); err != nil {
		return err
	}
	if size, ready := v.number(s.workload, "spec.replicas"), v.number(s.workload, "status.readyReplicas"); ready < size {
		return fmt.Errorf("%s has %d of %d pods ready", s.workload, ready, size)
	}
	return nil
}

func hasItsSize(v *view, s *scenario, d *deeds) error {
	size := v.number(s.workload, "spec.replicas")
	switch {
	case d.stopped(s.workload) || size == s.replicas || d.scaled != nil && size == *d.scaled:
		return nil
	case v.objects[s.workload] == nil:
		return fmt.Errorf("%s is missing", s.workload)
	}
	return fmt.Errorf("%s is scaled to %d", s.workload, size)
}
