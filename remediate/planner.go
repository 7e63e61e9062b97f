package remediate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// planner builds one plan.
type planner struct {
	remedy.Draft
	request Request
	// history is Helm's storage, once readHistory has read it.
	history *release.History
	// proposal is the upgrade that a preview checks.
	proposal Proposal
	// fromFolder and fromTemplates are the definitions that a previewed upgrade creates or changes.
	fromFolder, fromTemplates map[schema.GroupKind]*kube.Object
	// former is the manifest that Flux would uninstall first, and uninstalled has the IDs of the objects that go with it.
	former      []*kube.Object
	uninstalled map[string]bool
	// next are the blockers of the crds folder that come after the first.
	next []*remedy.Blocker
	// moving are the moves of claims that the plan makes before the upgrade can do harm.
	moving []terms.Move
	// drift is set if the target is the deployed revision. Only the objects that the error names count then, since Flux may ignore the others.
	drift bool
	// unstored says why the target is unknown, if it is.
	unstored error
	// unconfirmed is set when an object may be in the way, but that could be neither shown nor ruled out.
	unconfirmed bool

	plan *Plan
	// identities are what the plan's ID covers.
	identities []string
	// unconcluded are the blockers that wait for the others to be planned.
	unconcluded []listedBlocker
}

// listedBlocker is a blocker with its place in the plan's summary.
type listedBlocker struct {
	*remedy.Blocker
	at int
}

// maxListed bounds the lists in a Remediation's status that only inform.
const maxListed = 50

func newPlanner(request Request) *planner {
	p := &planner{request: request.withStorage(), plan: &Plan{Format: planFormat}}
	p.Input = remedy.Input{
		Cluster: request.Cluster, Owner: request.Owner, Release: request.Release, Table: table, Mover: request.Mover,
		Drivers: request.Drivers, RecreateKinds: request.RecreateKinds, MigrateClaims: request.MigrateClaims, Offered: request.Terms,
		KeepClaims: request.KeepClaims, DefersExpansion: request.defersExpansion, Permitted: request.Permitted, OtherIdentity: request.OtherIdentity,
	}
	return p
}

// readHistory reads Helm's storage at most once, so that all of a plan is made from the same revisions.
func (p *planner) readHistory(ctx context.Context) (_ *release.History, err error) {
	if p.history == nil {
		p.history, err = p.request.Storage.Read(ctx, p.Client, p.Release)
	}
	return p.history, err
}

// locate asks a remedy for the blocker of a plan that starts from no refusal.
func (p *planner) locate(ctx context.Context, name v1alpha1.Remedy, object client.ObjectKey) (*remedy.Blocker, error) {
	r := remedyNamed(name)
	b, err := r.Locate(ctx, &p.Draft, object)
	if b == nil || err != nil {
		return nil, err
	}
	b.Remedy = r
	return b, nil
}

func (p *planner) problem(format string, args ...any) {
	p.plan.Summary.Problems = appendNew(p.plan.Summary.Problems, kube.Shorten(fmt.Sprintf(format, args...), 900))
}

// block adds a problem, and makes sure that there is a Blocked plan even if no blocker is found.
func (p *planner) block(format string, args ...any) {
	p.unconfirmed = true
	p.problem(format, args...)
}

// noteAPIError reports whether an error has come from the API server. If the server has not judged the request, it marks the plan as
// Unsure. Such a plan is still shown, since a webhook that is down causes these errors for as long as it is down.
func (p *planner) noteAPIError(err error) bool {
	fromServer := errors.As(err, new(apierrors.APIStatus))
	if fromServer && !kube.IsAnswer(err) {
		p.plan.Unsure = kube.Redact("Secret", err)
	}
	return fromServer
}

// planBlocker adds a blocker to the plan, either with its remedy and impact or with advice.
func (p *planner) planBlocker(ctx context.Context, b *remedy.Blocker) error {
	listed := v1alpha1.Blocker{
		Kind: b.Kind, Namespace: b.Namespace, Name: b.Name, Fields: b.Fields, Changes: changes(b), Cause: b.Cause,
		Advice: cmp.Or(b.Advice, b.OwnershipAdvice(p.Owner)),
	}
	if b.Shown != nil {
		listed.Fields = nil
		for _, change := range b.Shown {
			listed.Fields = append(listed.Fields, change.Field)
		}
	}
	if listed.Advice == "" {
		if b.Remedy == nil {
			b.Remedy = b.Row.RemedyFor(b.Fields[0])
		}
		var err error
		listed.Impact, err = b.Remedy.Plan(ctx, &p.Draft, b)
		listed.Remedy = b.Remedy.Name
		switch {
		case b.Advice != "":
			listed.Remedy, listed.Advice = "", b.Advice
		case err == nil:
		case step.IsFinal(err) && !apierrors.IsForbidden(err):
			listed.Remedy, listed.Advice = "", fmt.Sprintf("%s would not work: %v.", listed.Remedy, redacted(b.Kind, err))
		case p.noteAPIError(err):
			p.problem("%s for %s cannot go ahead: %v", listed.Remedy, b, kube.Shorten(err.Error(), 700))
		default:
			return err
		}
	}
	if listed.Remedy != "" && !p.Permits(listed.Remedy) {
		p.problem("%s needs %s, which the administrator has left out of --permitted-remedies. No annotation can allow it", b, listed.Remedy)
	}
	if b.Conclude != nil {
		p.unconcluded = append(p.unconcluded, listedBlocker{b, len(p.plan.Summary.Blockers)})
	} else {
		p.identities = append(p.identities, identity(b, listed, p.Target.Method))
	}
	p.plan.Summary.Blockers = append(p.plan.Summary.Blockers, listed)
	for _, further := range b.Further {
		if err := p.planBlocker(ctx, further); err != nil {
			return err
		}
	}
	return nil
}

// redacted redacts the server's part of an error. It keeps the remedy's own words, since only those say which request was refused.
func redacted(kind string, err error) string {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return err.Error()
	}
	return strings.Replace(err.Error(), status.Error(), kube.Redact(kind, status).Error(), 1)
}

func (p *planner) checkPermissions(ctx context.Context) error {
	if p.request.OtherIdentity {
		return nil
	}
	missing, err := kube.Missing(ctx, p.Client, p.Needs)
	if len(missing) > 0 {
		p.problem("The account that we act as for this release needs more rights: %s", strings.Join(missing, ", "))
	}
	if err != nil {
		return err
	}
	missing, err = kube.Missing(ctx, p.Own, p.OwnNeeds)
	if len(missing) > 0 {
		p.problem("Our own account needs more rights: %s", strings.Join(missing, ", "))
	}
	return err
}

// identify concludes the blockers, gives the plan its ID, and lists its remedies.
func (p *planner) identify() *Plan {
	summary := &p.plan.Summary
	for _, b := range p.unconcluded {
		listed := &summary.Blockers[b.at]
		listed.Impact = b.Conclude()
		p.identities = append(p.identities, identity(b.Blocker, *listed, p.Target.Method))
	}
	summary.Drift, p.plan.hasLesser = summary.Drift || p.drift, p.MayDeferExpansion
	if p.drift {
		p.identities = append(p.identities, "drift")
	}
	slices.Sort(p.identities)
	if summary.Restore != "" {
		p.identities = append(p.identities, summary.Restore)
	}
	summary.PlanID = NewID(append(p.identities, string(p.Owner.UID))...)

	var names []string
	for _, b := range summary.Blockers {
		if b.Remedy != "" && !slices.Contains(names, string(b.Remedy)) {
			names = append(names, string(b.Remedy))
		}
	}
	summary.Remedies = strings.Join(names, ",")
	return p.plan
}

// freeze adds the remedies' work and the steps to a plan that is not Blocked.
func (p *planner) freeze() error {
	if p.plan.Summary.Blocked() {
		return nil
	}
	p.plan.Shared, p.plan.MigratesTemplateClaims, p.plan.Terms = p.Shared, p.MigratesTemplateClaims, p.Used
	for _, overrun := range p.Overruns {
		p.plan.Summary.MayOverrun, p.plan.Summary.Warnings = true, appendCapped(p.plan.Summary.Warnings, overrun)
	}
	for _, part := range p.Parts {
		work, err := json.Marshal(part.Work)
		if err != nil {
			return err
		}
		p.plan.Parts = append(p.plan.Parts, Part{part.Remedy, work})
	}
	steps, err := p.plan.Steps(step.NewNotes(nil), p.Mover)
	p.plan.Summary.Steps = step.Records(steps...)
	for _, s := range steps {
		if s.Effect != step.Harmless {
			p.plan.Disruptions = append(p.plan.Disruptions, s.ID)
		}
	}
	slices.Sort(p.plan.Disruptions)
	p.plan.StopsOthers = slices.ContainsFunc(p.Shared, func(ref kube.Ref) bool {
		return !ref.Is(kube.Claims) && !p.Holds(ref) && !slices.ContainsFunc(p.Target.Dropped, func(old *kube.Object) bool { return kube.RefTo(old) == ref })
	})
	return err
}

// NewID returns a plan ID that covers the parts. It starts with a letter, so that YAML never reads it as a number.
func NewID(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%c%x", 'a'+sum[0]%6, sum[1:])[:12]
}
