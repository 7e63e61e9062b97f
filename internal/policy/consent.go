// Package policy decides whether a plan may start, and whether it may go on. It makes no request, so the controller
// and the command line come to the same answers.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// AnnotationPrefix is the prefix of all our annotation keys.
var AnnotationPrefix = v1alpha1.GroupVersion.Group + "/"

// ApprovalManager is the field manager whose annotations kustomize-controller leaves alone.
const ApprovalManager = "flux-client-side-apply"

// ConsentFieldManager is the field manager under which the controller co-owns annotations that kubectl has written, so that
// kustomize-controller does not remove them during a plan.
const ConsentFieldManager = v1alpha1.Component + "-consent"

// ApprovalKey returns the annotation to use for an approval by hand. If Git sets the usual one, Flux would overwrite it.
func ApprovalKey(hr *helmv2.HelmRelease) string {
	if flux.SetInGit(hr, "metadata", "annotations", v1alpha1.ApproveAnnotation) {
		return v1alpha1.ApproveByHandAnnotation
	}
	return v1alpha1.ApproveAnnotation
}

// ApprovalsByHand returns the keys of the approval annotations that are set, and do not come from Git.
func ApprovalsByHand(hr *helmv2.HelmRelease) []string {
	return slices.DeleteFunc([]string{v1alpha1.ApproveAnnotation, v1alpha1.ApproveByHandAnnotation}, func(key string) bool {
		return hr.Annotations[key] == "" || flux.SetInGit(hr, "metadata", "annotations", key)
	})
}

// Withdraw removes a plan's approval from a release, unless the approval comes from Git.
func Withdraw(hr *helmv2.HelmRelease, planID string) {
	for _, key := range ApprovalsByHand(hr) {
		if normalised(hr.Annotations[key]) == planID {
			delete(hr.Annotations, key)
		}
	}
}

// ApproveCommand returns the kubectl command that approves a plan.
func ApproveCommand(hr *helmv2.HelmRelease, planID string) string {
	return fmt.Sprintf("kubectl -n %s annotate helmrelease %s %s=%s --overwrite --field-manager=%s",
		hr.Namespace, hr.Name, ApprovalKey(hr), planID, ApprovalManager)
}

// grant is one entry of the allow annotation.
type grant struct {
	remedy  v1alpha1.Remedy
	pattern string
}

// covers reports whether the grant allows a remedy. drop-field also allows switch-strategy, which is a special case of it.
func (g grant) covers(remedy v1alpha1.Remedy) bool {
	return g.remedy == remedy || g.remedy == v1alpha1.DropField && remedy == v1alpha1.SwitchStrategy
}

var aroundEquals = regexp.MustCompile(`\s*=\s*`)

// parseAllow returns the grants in the allow annotation, and a message for each invalid entry.
func parseAllow(value string) (grants []grant, faults []string) {
	for entry := range strings.SplitSeq(aroundEquals.ReplaceAllString(value, "="), ",") {
		// One invalid word voids its whole entry. In "migrate-pvc harbor-*", the first word must not allow every claim.
		var found []grant
		var fault string
		for word := range strings.FieldsSeq(entry) {
			g, wrong := parseGrant(word)
			found, fault = append(found, g), cmp.Or(fault, wrong)
		}
		if fault == "" {
			grants = append(grants, found...)
		} else {
			faults = append(faults, fmt.Sprintf("%q in %s allows nothing: %s",
				kube.Shorten(entry, 200), v1alpha1.AllowAnnotation, fault))
		}
	}
	return grants, faults
}

func parseGrant(word string) (grant, string) {
	name, pattern, limited := strings.Cut(word, "=")
	g := grant{v1alpha1.Remedy(strings.ToLower(name)), "*"}
	if !slices.Contains(remediate.Names(), g.remedy) {
		return g, fmt.Sprintf("%q is not a remedy. The nearest is %q", kube.Shorten(name, 100), nearest(g.remedy, remediate.Names()))
	}
	if limited {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return g, fmt.Sprintf("%q is not a name pattern such as harbor-*", kube.Shorten(pattern, 100))
		}
		g.pattern = pattern
	}
	return g, ""
}

func nearest[T ~string](word T, valid []T) T {
	word = word[:min(len(word), 100)]
	return slices.MinFunc(valid, func(a, b T) int {
		return levenshtein.ComputeDistance(string(word), string(a)) - levenshtein.ComputeDistance(string(word), string(b))
	})
}

func normalised(value string) string { return strings.ToLower(strings.TrimSpace(value)) }

// MigratesClaims reports whether the release asks for a StatefulSet's existing claims to be migrated to match its template.
func MigratesClaims(hr *helmv2.HelmRelease) bool {
	return normalised(hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation]) == v1alpha1.ClaimsMigrate
}

// missingGrants returns the entries that the allow annotation lacks for a plan.
func missingGrants(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) []string {
	grants, _ := parseAllow(hr.Annotations[v1alpha1.AllowAnnotation])
	var missing []string
	for _, b := range plan.Blockers {
		if !slices.ContainsFunc(grants, func(g grant) bool {
			matches, _ := path.Match(g.pattern, b.Name)
			// Whoever has the claims migrated allows the cheapest way of doing so.
			expands := b.Remedy == v1alpha1.ExpandPVC && g.remedy == v1alpha1.MigratePVC && MigratesClaims(hr)
			return (g.covers(b.Remedy) || expands) && matches
		}) {
			missing = append(missing, string(b.Remedy)+"="+b.Name)
		}
	}
	return missing
}

// Approves reports whether a release approves a plan by its ID. The release may be nil.
func Approves(hr *helmv2.HelmRelease, planID string) bool { return approvalOf(hr, planID) != "" }

func approvalOf(hr *helmv2.HelmRelease, planID string) string {
	for _, key := range []string{v1alpha1.ApproveAnnotation, v1alpha1.ApproveByHandAnnotation} {
		if hr != nil && planID != "" && normalised(hr.Annotations[key]) == planID {
			return key
		}
	}
	return ""
}

// RestoreRequest returns the backup claim that somebody wants restored, or "". A request from Git is ignored, because
// Flux would put it back after each restore.
func RestoreRequest(hr *helmv2.HelmRelease) string {
	backup, _, _ := strings.Cut(strings.TrimSpace(hr.Annotations[v1alpha1.RestoreAnnotation]), " ")
	if backup == "" || flux.SetInGit(hr, "metadata", "annotations", v1alpha1.RestoreAnnotation) {
		return ""
	}
	return backup
}

// ConsentTo returns the annotation that allows a plan, or "".
func ConsentTo(hr *helmv2.HelmRelease, plan *v1alpha1.Plan) string {
	switch {
	case len(plan.Blockers) == 0 || plan.Blocked() || plan.PlanID == "":
		return ""
	case Approves(hr, plan.PlanID):
		return approvalOf(hr, plan.PlanID)
	case len(missingGrants(hr, plan)) == 0 && whyApprovalNeeded(plan) == "":
		return v1alpha1.AllowAnnotation
	}
	return ""
}

// whyApprovalNeeded says why the allow annotation cannot cover a plan, whichever remedies it lists, or returns "".
func whyApprovalNeeded(plan *v1alpha1.Plan) string {
	switch {
	case GoalOf(plan).IsRequested():
		return "does not cover a " + string(plan.Goal())
	case plan.Drift && (plan.LaggingClaims || IsForStandstill(plan)):
		return "does not cover a plan that would undo a change that was made by hand"
	case plan.Drift:
		return "is for failed upgrades, and this plan would undo a change that was made in the cluster"
	case plan.StartsEmpty:
		return "does not cover an upgrade after which the application would start empty"
	case plan.MayOverrun:
		return "does not cover a stop that may need longer than " + v1alpha1.MaxDowntimeAnnotation + " allows"
	}
	return ""
}

// ApprovalBy returns the record of the consent that an annotation gives, for a Remediation's status.
func ApprovalBy(hr *helmv2.HelmRelease, annotation string, now time.Time) *v1alpha1.Approval {
	managers := slices.DeleteFunc(kube.ManagersOf(hr, "metadata", "annotations", annotation), func(m string) bool { return m == ConsentFieldManager })
	return &v1alpha1.Approval{
		Annotation: annotation, Value: kube.Shorten(hr.Annotations[annotation], 500), Time: metav1.NewTime(now),
		Manager: strings.Join(managers, ", "),
	}
}

// Author says who has given consent. It prefers the user's name, which is verified, to the field manager, which a
// client chooses freely.
func Author(approval v1alpha1.Approval) string {
	if approval.User != "" {
		return "signed by user " + approval.User
	}
	return "written by " + cmp.Or(approval.Manager, "an unknown manager")
}

// AnnotationFaults says what is wrong with the annotations that users write.
func AnnotationFaults(hr *helmv2.HelmRelease) []string {
	_, faults := parseAllow(hr.Annotations[v1alpha1.AllowAnnotation])
	modes := []string{v1alpha1.ClaimsKeep, v1alpha1.ClaimsExpand, v1alpha1.ClaimsMigrate}
	if value, set := hr.Annotations[v1alpha1.StatefulSetClaimsAnnotation]; set && !slices.Contains(modes, normalised(value)) {
		faults = append(faults, fmt.Sprintf("%q in %s is not understood, so claims are kept. The nearest valid word is %q",
			kube.Shorten(value, 100), v1alpha1.StatefulSetClaimsAnnotation, nearest(normalised(value), modes)))
	}
	faults = slices.Concat(faults, termsFaults(hr), windowFaults(hr))
	if hr.Annotations[v1alpha1.RestoreAnnotation] != "" && RestoreRequest(hr) == "" {
		faults = append(faults, "The annotation "+v1alpha1.RestoreAnnotation+" is ignored in Git. Run: helm-remediator backup restore")
	}
	if hr.Annotations[v1alpha1.RetryAnnotation] != "" && flux.SetInGit(hr, "metadata", "annotations", v1alpha1.RetryAnnotation) {
		faults = append(faults, "The annotation "+v1alpha1.RetryAnnotation+" is ignored in Git. Run: helm-remediator retry")
	}
	known := []string{
		v1alpha1.AllowAnnotation, v1alpha1.ApproveAnnotation, v1alpha1.StatefulSetClaimsAnnotation, v1alpha1.AcceptLossAnnotation, v1alpha1.ColdCopyAnnotation,
		v1alpha1.ApproveByHandAnnotation, v1alpha1.ApprovedByAnnotation, v1alpha1.WindowAnnotation, v1alpha1.RestoreAnnotation, v1alpha1.RetryAnnotation,
		v1alpha1.AcceptDeletionAnnotation, v1alpha1.MoveClaimsAnnotation, v1alpha1.MaxDowntimeAnnotation,
	}
	for _, key := range slices.Sorted(maps.Keys(hr.Annotations)) {
		if strings.HasPrefix(key, AnnotationPrefix) && !slices.Contains(known, key) &&
			key != v1alpha1.HoldAnnotation && key != v1alpha1.AbortedAnnotation && key != v1alpha1.SpentAnnotation && key != v1alpha1.MovingAnnotation {
			faults = append(faults, fmt.Sprintf("The annotation %s means nothing. The nearest is %s", key, nearest(key, known)))
		}
	}
	return faults
}
