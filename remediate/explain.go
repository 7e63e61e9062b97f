package remediate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/custom"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/finished"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/leftover"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/makeway"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/versions"
)

// Explanation is what error text alone tells. With no cluster to ask, it is a hint and never a plan.
type Explanation struct {
	// Release is set where the text names one.
	Release string
	// Blockers were refused over a value that a create would accept.
	Blockers []Finding
	// LookAlikes were refused for a reason that making them anew would not cure.
	LookAlikes []Finding
	// Stalls are the other causes that the text gives.
	Stalls []Finding
}

// Finding is one cause of a failure. It holds no value that could be a secret.
type Finding struct {
	// Kind, Namespace and Name are empty where the text does not give them.
	Kind, Namespace, Name string
	Fields                []string
	Values                []message.Value
	// Remedy is empty where none applies.
	Remedy v1alpha1.Remedy
	Advice string
	// Consent is the entries that the allow annotation needs for the remedy.
	Consent []string
}

// Explain diagnoses the refusals in error text.
func Explain(text string) Explanation {
	e := Explanation{Release: message.Release(text)}
	refusals := message.Parse(text)
	for _, r := range refusals {
		f := Finding{Kind: r.Kind, Namespace: r.Namespace, Name: r.Name, Fields: r.Fields, Values: r.Values}
		switch {
		case r.Action == message.Rollback && (r.Immutable || r.Taken || r.Exclusive):
			f.Advice = rollbackAdvice
			e.Stalls = append(e.Stalls, f)
			continue
		case r.Action == message.Kustomize && r.Immutable:
			f.Advice = kustomizeAdvice(r)
			e.Blockers = append(e.Blockers, f)
			continue
		case r.Action == message.Kustomize && (r.Taken || r.Exclusive):
			f.Advice = kustomizeAdvice(r)
			e.Stalls = append(e.Stalls, f)
			continue
		case r.Immutable:
		case r.Taken:
			e.Stalls = append(e.Stalls, f.withRemedy(makeway.Remedy, r, ""))
			continue
		case r.Exclusive && !r.Replaced && r.Kind != kube.Claims.Kind:
			e.Stalls = append(e.Stalls, f.withRemedy(leftover.Remedy, r, r.Name))
			continue
		default:
			f.Advice = lookAlikeAdvice(r)
			e.LookAlikes = append(e.LookAlikes, f)
			continue
		}
		r.Kind = cmp.Or(r.Kind, r.LikelyKind)
		f = diagnose(f, r)
		if f.Kind == "" && r.Kind != "" {
			f.Advice = "The text names no object, but this is probably a " + r.Kind + "'s refusal. " + f.Advice
		}
		e.Blockers = append(e.Blockers, f)
	}
	for _, stall := range message.Stalls(text) {
		e.Stalls = append(e.Stalls, explainStall(stall, text, len(refusals) > 0)...)
	}
	return e
}

// withRemedy gives a finding a remedy that has no row in the table. Name is the name of the object that the remedy would change.
func (f Finding) withRemedy(cure *remedy.Remedy, r message.Refusal, name string) Finding {
	told := cure.Explain(r)
	f.Remedy, f.Advice, f.Consent = cure.Name, kube.Sentences(told.Does, told.Cause), consentTo([]*remedy.Remedy{cure}, name)
	return f
}

// diagnose gives a blocker its remedy, if one would work, and the advice that goes with it.
func diagnose(f Finding, r message.Refusal) Finding {
	k := table.Named(r.Kind)
	var told remedy.Explanation
	if k != nil {
		told = k.Owner.Explain(r)
	}
	var faults string
	if len(r.AlsoInvalid) > 0 && !told.CoversFaults {
		faults = "The server also found fault with " + strings.Join(r.AlsoInvalid, ", ") + ", which must be put right first."
	}
	needed, incurable := remediesFor(k, r)
	switch {
	case r.Custom:
		f.Advice = custom.Advice(anyGroup(r.Kind), r.Fields)
	case r.Hook && (r.Kind == kube.Jobs.Kind || r.Kind == kube.Pods.Kind):
		f = f.withRemedy(finished.Hook, r, r.Name)
	case r.Hook:
		f.Advice = "This object is a Helm hook, which an earlier run has left behind. " + remedy.HookAdvice
	case r.Kind == kube.Definitions.Kind && versions.Concerns(r.Fields):
		f = f.withRemedy(versions.Remedy, r, r.Name)
	case told.Obstacle != "":
		f.Advice = told.Obstacle
	case len(needed) == 0 || len(incurable) > 0:
		f.Advice = adviceFor(r.Kind, incurable)
	default:
		f.Remedy, f.Advice, f.Consent = needed[0].Name, told.Cause, consentTo(needed, r.Name)
		for _, cure := range needed {
			f.Advice = kube.Sentences(f.Advice, cure.Explain(r).Does)
		}
	}
	f.Advice = kube.Sentences(f.Advice, faults)
	return f
}

// remediesFor returns the remedies that a blocker's fields need, by precedence, and the fields that have none.
func remediesFor(k *remedy.Kind, r message.Refusal) (needed []*remedy.Remedy, incurable []string) {
	refused := slices.Concat(r.Fields, r.Changed)
	if len(refused) == 0 {
		// Pasted text may have only the server's reason, and no field.
		refused = []string{""}
	}
	for _, path := range refused {
		switch cure := k.RemedyFor(path); {
		case slices.Contains(r.Changed, "spec."+path): // The server names volumeMode once more, without its parent.
		case cure != nil:
			needed = append(needed, cure)
		case path != "":
			incurable = append(incurable, path)
		}
	}
	return slices.DeleteFunc(slices.Clone(remedies), func(cure *remedy.Remedy) bool { return !slices.Contains(needed, cure) }), incurable
}

// patternSafe matches the names that can be put into the allow annotation without being read as a pattern.
var patternSafe = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

func consentTo(needed []*remedy.Remedy, name string) []string {
	entries := make([]string, len(needed))
	for i, cure := range needed {
		entries[i] = string(cure.Name)
		if patternSafe.MatchString(name) {
			entries[i] += "=" + name
		}
	}
	return entries
}

// FullAdvice adds to the advice how to give consent.
func (f Finding) FullAdvice() string {
	if len(f.Consent) == 0 {
		return f.Advice
	}
	return f.Advice + fmt.Sprintf(" To allow it, add %q to the HelmRelease's %s annotation.", strings.Join(f.Consent, ", "), v1alpha1.AllowAnnotation)
}
