package remediate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/release"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

// planner builds one plan.
type planner struct {
	Request
	target *release.Target
	hints  []message.Refusal
	// checkAll dry-runs every object, for where there is no error to go by.
	checkAll bool
	// doubtful is set when an object that seems to be a blocker could not be shown to be one, or not to be.
	doubtful bool

	plan    *Plan
	volumes volume.Planner
	needs   []step.Need
	// identities are what the plan's ID covers.
	identities []string
}

// maxListed bounds the lists in a Remediation's status that only inform.
const maxListed = 50

func newPlanner(request Request) *planner {
	return &planner{
		Request: request, plan: &Plan{Format: planFormat},
		volumes: volume.Planner{Cluster: request.Cluster, Owner: request.Owner, Options: request.Mover},
	}
}

func (p *planner) problem(format string, args ...any) {
	if problems := &p.plan.Summary.Problems; len(*problems) < maxListed {
		*problems = append(*problems, step.Shorten(fmt.Sprintf(format, args...), 900))
	}
}

// prescribe lists a blocker with its remedy and cost, or with advice.
func (p *planner) prescribe(ctx context.Context, b *blocker) error {
	// A StatefulSet's claims are listed after it, while it is being planned.
	at := len(p.plan.Summary.Blockers)
	p.plan.Summary.Blockers = append(p.plan.Summary.Blockers, v1alpha1.Blocker{})
	listed := v1alpha1.Blocker{
		Kind: b.Kind, Namespace: b.Namespace, Name: b.Name, Fields: b.Fields, Changes: b.changes(), Advice: b.advice,
	}
	if listed.Advice == "" && b.statefulSet == "" {
		listed.Advice = p.ownershipAdvice(b)
	}
	if listed.Advice == "" {
		listed.Remedy = b.remedy()
		var err error
		listed.Impact, err = remedyOf(listed.Remedy).plan(ctx, p, b)
		switch {
		case err == nil:
		case step.IsFinal(err) && !apierrors.IsForbidden(err):
			listed.Remedy, listed.Advice = "", fmt.Sprintf("%s would not work: %v.", listed.Remedy, step.Redact(b.Kind, err))
		case isAnswer(err):
			p.problem("%s for %s cannot go ahead: %v", listed.Remedy, b, step.Shorten(err.Error(), 700))
		default:
			return err
		}
	}
	p.plan.Summary.Blockers[at] = listed
	p.identities = append(p.identities, b.identity(listed.Remedy, p.target.Method))
	return nil
}

// isAnswer tells the API server's refusals from failures to reach it.
func isAnswer(err error) bool { return errors.As(err, new(apierrors.APIStatus)) }

func (p *planner) ownershipAdvice(b *blocker) string {
	labels := b.live.GetLabels()
	switch {
	case p.Owner.Owns(b.live):
		return ""
	case labels[step.NameLabel] != "":
		return fmt.Sprintf("It belongs to HelmRelease %s/%s, so we will not replace it for this one. "+
			"Give it another name in one of the charts.", labels[step.NamespaceLabel], labels[step.NameLabel])
	}
	var namespace string
	if b.Namespace != "" {
		namespace = " -n " + b.Namespace
	}
	return fmt.Sprintf("It is not labelled as this release's. If the release should take it over: kubectl label%s %s %s %s=%s %s=%s",
		namespace, strings.ToLower(b.Kind), b.Name, step.NameLabel, p.Owner.Name, step.NamespaceLabel, p.Owner.Namespace)
}

// repair adds a repair, and the verbs that it uses on the object.
func (p *planner) repair(b *blocker, verbs ...string) {
	p.plan.Repairs = append(p.plan.Repairs, &repair{Change: b.Change, Remedy: b.remedy()})
	p.needs = slices.Concat(p.needs, b.Needs(verbs...))
}

// replacement adds the repair that recreates an object, once the server has accepted its graft.
// The delete is not dry-run: an audit log would show it as a real one, made without consent.
func (p *planner) replacement(ctx context.Context, b *blocker) error {
	if err := replace.Accepted(ctx, p.Cluster.Client, b.graft(), b.live); err != nil {
		return fmt.Errorf("its replacement is refused: %w", err)
	}
	p.repair(b, "get", "watch", "delete", "create", "patch")
	p.needs = append(p.needs, b.RelabelNeeds()...)
	return nil
}

func (p *planner) checkPermissions(ctx context.Context) error {
	for _, group := range p.volumes.Groups {
		p.needs = append(p.needs, group.Needs()...)
	}
	missing, err := step.Missing(ctx, p.Cluster.Client, p.needs)
	if len(missing) > 0 {
		p.problem("The account that we act as for this release needs more rights: %s", strings.Join(missing, ", "))
	}
	if err != nil || len(p.volumes.Groups) == 0 {
		return err
	}
	if missing, err = step.Missing(ctx, p.Cluster.Own, volume.OwnNeeds()); len(missing) > 0 {
		p.problem("Our own account needs more rights: %s", strings.Join(missing, ", "))
	}
	return err
}

func (p *planner) finish() *Plan {
	summary := &p.plan.Summary
	p.plan.Migrations = p.volumes.Groups
	slices.Sort(p.identities)
	summary.PlanID = NewID(append(p.identities, string(p.Owner.UID))...)

	var names []string
	for _, b := range summary.Blockers {
		if b.Remedy != "" && !slices.Contains(names, string(b.Remedy)) {
			names = append(names, string(b.Remedy))
		}
	}
	summary.Remedies = strings.Join(names, ",")
	if !summary.Blocked() {
		summary.Steps = step.Records(p.plan.Steps(p.Mover))
	}
	return p.plan
}

// NewID returns a plan ID that covers the parts. It starts with a letter, so that YAML never reads it as a number.
func NewID(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%c%x", 'a'+sum[0]%6, sum[1:])[:12]
}
