package remediate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
)

// Explanation is what error text alone tells. With no cluster to ask, it is a hint and never a plan.
type Explanation struct {
	// Blockers were refused over a value that a create would accept.
	Blockers []Finding
	// LookAlikes were refused for a reason that making them anew would not cure.
	LookAlikes []Finding
}

// Finding is one refused object. It holds none of the object's values.
type Finding struct {
	// Kind, Namespace and Name are empty where the text does not give them.
	Kind, Namespace, Name string
	Fields                []string
	// Remedy is empty where none applies.
	Remedy v1alpha1.Remedy
	Advice string
}

// Explain diagnoses the refusals in error text.
func Explain(text string) Explanation {
	var e Explanation
	for _, r := range message.Parse(text) {
		f := Finding{Kind: r.Kind, Namespace: r.Namespace, Name: r.Name, Fields: r.Fields}
		if !r.Immutable {
			f.Advice = lookAlikeAdvice(r)
			e.LookAlikes = append(e.LookAlikes, f)
			continue
		}
		r.Kind = cmp.Or(r.Kind, r.LikelyKind)
		f.Remedy, f.Advice = diagnose(r)
		if f.Kind == "" && r.Kind != "" {
			f.Advice = "The text names no object, but this is a " + r.Kind + "'s refusal. " + f.Advice
		}
		e.Blockers = append(e.Blockers, f)
	}
	return e
}

const hookAdvice = "This object is a Helm hook, which no remedy touches. Give it the annotation " +
	"helm.sh/hook-delete-policy: before-hook-creation, so that Helm deletes the old one first."

// diagnose gives a blocker's remedy, if one would work, and the advice that goes with it.
func diagnose(r message.Refusal) (v1alpha1.Remedy, string) {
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
		return "", kube.Sentences(customResourceAdvice(r.Fields), faults)
	case r.Hook:
		return "", kube.Sentences(hookAdvice, faults)
	case told.Obstacle != "":
		return "", kube.Sentences(told.Obstacle, faults)
	case len(needed) == 0 || len(incurable) > 0:
		return "", kube.Sentences(adviceFor(r.Kind, incurable), faults)
	}
	var advice []string
	for _, cure := range needed {
		advice = append(advice, cure.Explain(r).Does)
	}
	return needed[0].Name(), kube.Sentences(append(advice, consentAdvice(needed, r.Name), told.Cause, faults)...)
}

// remediesFor returns the remedies that a blocker's fields need, by precedence, and the fields that have none.
func remediesFor(k *remedy.Kind, r message.Refusal) (needed []remedy.Remedy, incurable []string) {
	refused := slices.Concat(r.Fields, r.Changed)
	if len(refused) == 0 {
		// A paste may have only the server's reason.
		refused = []string{""}
	}
	for _, path := range refused {
		switch cure := k.RemedyFor(path); {
		case slices.Contains(r.Changed, "spec."+path): // the server names volumeMode once more, without its parent
		case cure != nil:
			needed = append(needed, cure)
		case path != "":
			incurable = append(incurable, path)
		}
	}
	return slices.DeleteFunc(slices.Clone(remedies), func(cure remedy.Remedy) bool { return !slices.Contains(needed, cure) }), incurable
}

// patternSafe matches the names that stand for themselves as a pattern in the annotation.
var patternSafe = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

func consentAdvice(needed []remedy.Remedy, name string) string {
	entries := make([]string, len(needed))
	for i, cure := range needed {
		if entries[i] = string(cure.Name()); patternSafe.MatchString(name) {
			entries[i] += "=" + name
		}
	}
	return fmt.Sprintf("To allow it, add %q to the HelmRelease's %s annotation.", strings.Join(entries, ", "), v1alpha1.AllowAnnotation)
}
