package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// groupOf names what a plan has in common with the same unit's on other clusters: each object, its new values and its remedy.
// It leaves out where the objects are, their old values and the impact, which have each cluster's own addresses and sizes.
func groupOf(rem *v1alpha1.Remediation) string {
	if rem == nil || len(rem.Status.Blockers) == 0 || rem.Status.Restore != "" {
		return ""
	}
	parts := []string{fmt.Sprint(rem.Status.Drift, rem.Status.Blocked())}
	if rem.Status.StartsEmpty {
		parts = append(parts, "starts empty")
	}
	for _, b := range rem.Status.Blockers {
		same := []any{b.Kind, b.Name, b.Remedy, b.Fields}
		for _, change := range b.Changes {
			same = append(same, change.New)
		}
		parts = append(parts, fmt.Sprintf("%q", same))
	}
	slices.Sort(parts)
	return "g" + remediate.NewID(parts...)[1:7]
}

// grouped puts together the subjects for which key is the same and not "", in the order of each group's first.
func grouped(subjects []*subject, key func(*subject) string) (groups [][]*subject) {
	at := map[string]int{}
	for _, of := range subjects {
		if i, found := at[key(of)]; found && key(of) != "" {
			groups[i] = append(groups[i], of)
		} else {
			at[key(of)], groups = len(groups), append(groups, []*subject{of})
		}
	}
	return groups
}

// rowKey is the same for releases that can share a row of the list. What is under way or has gone wrong keeps its own.
func rowKey(of *subject) string {
	rem := of.shown()
	if groupOf(rem) == "" || !slices.Contains([]v1alpha1.Phase{v1alpha1.PhaseAwaitingApproval, v1alpha1.PhaseBlocked, v1alpha1.PhaseSucceeded}, rem.Status.Phase) {
		return ""
	}
	if rem.Status.Phase == v1alpha1.PhaseAwaitingApproval {
		return groupOf(rem) + of.summaryOf(rem)
	}
	return groupOf(rem) + string(rem.Status.Phase)
}

// common returns what all have, or else how many different ones there are.
func common(group []*subject, noun string, value func(*subject) string) string {
	all := map[string]bool{}
	for _, of := range group {
		all[value(of)] = true
	}
	if len(all) == 1 {
		return value(group[0])
	}
	return "(" + count(len(all), noun) + ")"
}

func keysOf(group []*subject) string {
	keys := make([]string, len(group))
	for i, of := range group {
		keys[i] = of.key.String()
	}
	return strings.Join(keys, ", ")
}
