package cause

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

var (
	unrendered = regexp.MustCompile(`template: \S+:\d+|execution error at|parse error (at|on)|error calling|nil pointer evaluating|don't meet the specifications|` +
		`running post render|error converting YAML|chart requires kubeVersion|error validating|unable to build kubernetes object|missing in charts/`)
	// interrupted matches the errors of a connection, which say nothing about the release.
	interrupted = regexp.MustCompile(`connection refused|connection reset|connection lost|i/o timeout|TLS handshake timeout|\bEOF\b|context canceled|` +
		`etcdserver: (leader changed|request timed out)|unable to handle the request|too many requests`)
	disconnected = regexp.MustCompile(`dial tcp|connection reset|connection lost|TLS handshake timeout|etcdserver: `)
	undiscovered = regexp.MustCompile(`complete list of server APIs: ([a-z0-9][a-z0-9.-]*)/(v\w+)`)
	noNamespace  = regexp.MustCompile(`namespaces "([a-z0-9][a-z0-9-]*)" not found`)
)

// unchecked is the evidence for a cause that only an error's text shows.
const unchecked = "That is what the last attempt met. We could not check whether it is still so."

// unlessMissing returns unchecked for an object that is not known to be missing.
func (f *facts) unlessMissing(ref kube.Ref) string {
	if f.isMissing(ref) {
		return ""
	}
	return unchecked
}

// endedInWait reports whether the attempt has ended without anything being refused, so that only the objects can tell why.
func (f *facts) endedInWait() bool {
	return f.stall(message.HookFailed, message.HookExists) == nil && !f.isTestFailure() &&
		(f.stall(message.NotReady) != nil || interrupted.MatchString(f.failure))
}

func uninstalling(s *suspect) *Cause {
	if s.hr.DeletionTimestamp == nil {
		return nil
	}
	c := &Cause{
		Reason: Uninstalling, Message: "The HelmRelease is being deleted, and waits for its finalizers.",
		Evidence: []string{quote("They are", strings.Join(s.hr.Finalizers, ", "))},
		Advice:   "helm-controller removes its own once it has uninstalled the release. If this lasts, see whether it runs.", Commands: []Command{findHelmController},
	}
	if s.failure != "" {
		c.Message, c.Advice = "The HelmRelease is being deleted, and Helm's uninstall fails.", "Mend what Flux's error says. Flux keeps trying."
		c.Commands = []Command{describe(s.ref)}
	}
	return c
}

func recordTooLarge(s *suspect) *Cause {
	if s.stall(message.TooLarge) == nil {
		return nil
	}
	c := &Cause{
		Reason: RecordTooLarge, Message: "Helm's record of the new revision is over 1 MiB, so it does not fit its Secret.",
		Advice: "The record holds the chart's files, the values and the rendered objects. The command below says what takes the room. " +
			"Move that out of the chart, or list unused files in .helmignore.",
		Commands: []Command{s.ours("check")},
	}
	if s.storedSize > 0 {
		c.Evidence = []string{fmt.Sprintf("The last record that did fit takes %d KiB.", s.storedSize>>10+1)}
	}
	return c
}

func kindNotServed(s *suspect) *Cause {
	stall := s.stall(message.RemovedAPI)
	if stall == nil || stall.Kind == "" {
		return nil
	}
	var missing []string
	for _, other := range s.stalls {
		if other.Sort == message.RemovedAPI && !slices.Contains(s.served[other.Kind], other.APIVersion) {
			if missing == nil {
				stall = &other
			}
			missing = append(missing, other.Kind+" in "+other.APIVersion)
		}
	}
	if missing == nil {
		return s.passed(fmt.Sprintf("The cluster now serves %s in %s.", stall.Kind, stall.APIVersion))
	}
	c := &Cause{
		Reason: KindNotServed, Object: kube.Ref{APIVersion: stall.APIVersion, Kind: stall.Kind},
		Message: "The chart has " + kube.ListSome(missing, 3) + ", which the cluster does not serve.",
		Advice:  "Install the kind's definition, or use values or a chart version that do without it. If another HelmRelease brings the definition, list that in spec.dependsOn.",
		Remote:  s.hr.Spec.KubeConfig != nil, Commands: []Command{kubectl("", "api-resources", "--api-group="+kube.Ref{APIVersion: stall.APIVersion}.GroupKind().Group)},
	}
	if others := s.served[stall.Kind]; len(others) > 0 {
		c.Evidence = []string{fmt.Sprintf("The cluster serves %s in %s.", stall.Kind, strings.Join(others, ", "))}
	}
	if len(s.unseen) > 0 {
		c.Evidence = append(c.Evidence, unchecked)
	}
	if stall.Deployed || s.stall(message.Drift) != nil {
		c.Message = "The deployed revision has " + kube.ListSome(missing, 3) + ", which the cluster no longer serves."
		c.Advice = "Helm cannot read that revision, so it fails even if the chart drops the object. Install the kind's definition again, " +
			"or take the object out of Helm's record with the plugin helm-mapkubeapis."
	}
	return c
}

func namespaceMissing(s *suspect) *Cause {
	m := noNamespace.FindStringSubmatch(s.failure)
	if m == nil {
		return nil
	}
	ref := namespaces.Named(m[1])
	if s.found[ref] != nil {
		return s.passed(ref.String() + " exists now.")
	}
	return &Cause{
		Reason: MissingReference, Object: ref, Remote: s.hr.Spec.KubeConfig != nil, Message: ref.String() + " does not exist, and the release needs it.",
		Advice:   "Create it. spec.install.createNamespace does that only for the target namespace, and only on an install.",
		Evidence: []string{s.unlessMissing(ref)}, Commands: []Command{on("create", ref)},
	}
}

// rightMissing is for a refusal that names no object, such as that of a list during the wait.
func rightMissing(s *suspect) *Cause {
	if len(s.refusals) > 0 {
		return nil
	}
	return lacksRight(s.failure)
}

func apiServiceDown(s *suspect) *Cause {
	m := undiscovered.FindStringSubmatch(s.failure)
	if m == nil {
		return nil
	}
	ref := kube.Ref{APIVersion: "apiregistration.k8s.io/v1", Kind: "APIService", Name: m[2] + "." + m[1]}
	return &Cause{
		Reason: ResourceNotReady, Object: ref, Remote: s.hr.Spec.KubeConfig != nil, Message: fmt.Sprintf("Helm cannot list the cluster's kinds, because %s does not answer.", ref),
		Evidence: []string{unchecked},
		Advice:   "Bring its pods back, or delete the APIService if its owner was removed for good.", Commands: []Command{describe(ref)},
	}
}

func renderFailed(s *suspect) *Cause {
	if !s.precedesStorage() || !unrendered.MatchString(s.failure) {
		return nil
	}
	if disconnected.MatchString(s.failure) {
		return &Cause{
			Reason: ClusterUnreachable, Message: "Helm has lost its connection to the API server while it rendered the chart, so it has changed nothing.",
			Evidence: []string{unchecked}, Advice: "If the API server is up, have Flux try again.", Commands: []Command{s.retry()},
		}
	}
	return &Cause{
		Reason: RenderFailed, Message: "Helm cannot render the chart with these values, so it has changed nothing.",
		Advice: adviceBy(s.failure, "Flux's error names the template or the value. Correct the values, or the chart.",
			wording{"post render", "Flux's error comes from a post-renderer. Correct spec.postRenderers, or the object that it names."},
			wording{"requires kubeversion", "Choose a version of the chart that supports this cluster's version."},
			wording{"specifications of the schema", "The values do not fit the chart's schema. Correct those that Flux's error names."}),
		Commands: []Command{describe(s.ref)},
	}
}

func unlocked(s *suspect) *Cause {
	if s.stall(message.Pending) == nil {
		return nil
	}
	c := &Cause{
		Reason: PendingRelease, Message: "An earlier Helm action was cut short, and has left its revision pending.",
		Advice:   "helm-controller unlocks the release, and upgrades again by itself. If this comes back, see why helm-controller restarts.",
		Commands: []Command{findHelmController},
	}
	if s.hasGivenUp() {
		c.Advice, c.Commands = "Make sure that nobody runs Helm on the release, and have Flux try again. It unlocks the release by itself.", []Command{s.retry()}
	}
	return c
}

func needsPlan(s *suspect) *Cause {
	stall := s.stall(message.Unowned, message.HookExists, message.Definitions, message.Drift)
	if stall == nil || s.cleared != "" {
		return nil
	}
	ref := s.refOf(message.Object{Kind: stall.Kind, Namespace: stall.Namespace, Name: stall.Name})
	switch stall.Sort {
	case message.Unowned:
		return s.toPlanner(ref, fmt.Sprintf("%s exists already, and Helm may not take it over.", ref))
	case message.HookExists:
		return s.toPlanner(ref, fmt.Sprintf("Helm cannot create the hook %s, because an old one exists.", ref))
	case message.Definitions:
		return s.toPlanner(s.ref, "Flux cannot apply the definitions in the chart's crds folder.")
	}
	return s.toPlanner(s.ref, "The release is deployed, but Flux's drift detection fails.")
}

func (f *facts) toPlanner(ref kube.Ref, what string) *Cause {
	return &Cause{Reason: Blocker, Object: ref, Message: what, Advice: "A plan shows whether that can be repaired, and how.", Commands: []Command{f.ours("plan")}}
}

func hasPassed(s *suspect) *Cause {
	if s.cleared == "" || s.unsure {
		return nil
	}
	c := s.passed(s.cleared)
	for _, named := range s.named[:min(len(s.named), 3)] {
		c.Evidence = append(c.Evidence, fmt.Sprintf("Flux had waited for %s.", s.refOf(named)))
	}
	if s.stall(message.NotReady) != nil {
		c.Advice += fmt.Sprintf(" If the objects only need longer than %s, raise spec.timeout too.", s.timeout())
	}
	return c
}

// passed returns the cause for a failure that is over.
func (f *facts) passed(evidence string) *Cause {
	c := &Cause{
		Reason: Passed, Object: f.self(), Message: "What the last attempt failed on has passed, but Flux has given up.",
		Evidence: []string{evidence}, Advice: "Have Flux try again.", Commands: []Command{f.retry()}, isOver: true,
	}
	if !f.hasGivenUp() {
		c.Reason, c.Message, c.Advice = Progressing, "What the last attempt failed on has passed.", "Flux tries again by itself. To have it do so at once, ask for that."
	}
	return c
}

// hookUnseen is for a hook or a test whose object is not known.
func hookUnseen(s *suspect) *Cause {
	c := &Cause{
		Reason: HookFailed, Message: "One of the chart's hooks has failed, and we could not look at it.", Advice: "Find its Job or its pod, and read the log.",
		Remote: s.hr.Spec.KubeConfig != nil, Commands: []Command{kubectl(s.hr.GetReleaseNamespace(), "get", "jobs,pods")},
	}
	switch {
	case s.isTestFailure():
		c.Reason, c.Message = TestFailed, "One of the chart's tests has failed, and we could not look at it."
	case s.stall(message.HookFailed) == nil:
		return nil
	}
	return c
}

// undone is for a wait whose objects Flux has taken back. That they are ready now says nothing about the attempt.
func undone(s *suspect) *Cause {
	cleanedUp := slices.ContainsFunc(s.suspects, func(other *suspect) bool { return other.live == nil && other.cleansUp() })
	if !s.undone && !cleanedUp || !s.endedInWait() {
		return nil
	}
	c := s.unexplained("Flux has undone the attempt, so the pods that failed are gone, and no event says why they did.")
	c.Advice = "Compare the new chart and values with the deployed ones. Or run status during the next attempt, which will probably fail in the same way."
	c.Commands = []Command{s.ours("status")}
	if s.hasGivenUp() {
		c.Commands = []Command{s.retry(), s.ours("status")}
	}
	for _, other := range s.suspects {
		if other.object.Want != nil && !other.object.New && other.object.Changes() && len(c.Evidence) < 5 {
			c.Evidence = append(c.Evidence, fmt.Sprintf("In %s, the attempt had changed %s.", other.ref, kube.ListSome(kube.Differences(other.object.Base, other.object.Want), 3)))
		}
	}
	return c
}

func notReconciled(s *suspect) *Cause {
	if conditions.Has(s.hr, meta.ReadyCondition) || s.failure != "" {
		return nil
	}
	return &Cause{
		Reason: NotReconciled, Message: "helm-controller has not reported on the release.",
		Advice: "If the release is not brand new, see whether helm-controller runs, and whether it watches this namespace and shard.", Commands: []Command{findHelmController},
	}
}

func unknown(s *suspect) *Cause {
	c := s.unexplained("We do not know why the release is not Ready.")
	c.Advice, c.Commands = "Read Flux's error and the release's events.", []Command{describe(s.ref)}
	return c
}

// unexplained returns an Unknown cause about the objects that Flux's error names.
func (s *suspect) unexplained(what string) *Cause {
	c := &Cause{Reason: Unknown, Message: what}
	var names []string
	for _, named := range s.named {
		names = append(names, s.refOf(named).String())
	}
	if names != nil {
		slices.Sort(names)
		c.Evidence = []string{"Flux had waited for " + kube.ListSome(names, 5) + "."}
	}
	return c
}

func remediationFailed(s *suspect) *Cause {
	if !conditions.IsFalse(s.hr, helmv2.RemediatedCondition) {
		return nil
	}
	c := &Cause{
		Reason: RollbackFailed, Message: "Flux's rollback has failed too, so the objects may be a mix of two revisions.",
		Advice: "Mend what made the upgrade fail, or revert the change in Git.", Commands: []Command{describe(s.ref)},
	}
	if conditions.GetReason(s.hr, helmv2.RemediatedCondition) == helmv2.UninstallFailedReason {
		c.Reason, c.Message = Uninstalling, "Flux's uninstall has failed too, so only a part of the release may be left."
	}
	for _, r := range message.Parse(conditions.GetMessage(s.hr, helmv2.RemediatedCondition)) {
		if r.Immutable && r.Name != "" && len(c.Evidence) < 3 {
			c.Evidence = append(c.Evidence, fmt.Sprintf("%s %s cannot go back to its old %s.", r.Kind, r.Name, kube.ListOr(r.Fields, "values")))
		}
	}
	return c
}
