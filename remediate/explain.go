package remediate

import (
	"cmp"
	"slices"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/message"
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

// diagnose gives a blocker's remedy, if one would work, and the advice that goes with it.
func diagnose(r message.Refusal) (v1alpha1.Remedy, string) {
	if r.Custom {
		return "", sentences(customResourceAdvice(r.Fields), alsoInvalidAdvice(r))
	}
	if obstacle := obstacleTo(r); obstacle != "" {
		return "", sentences(obstacle, alsoInvalidAdvice(r))
	}
	remedies, incurable := remediesFor(r)
	if len(remedies) == 0 || len(incurable) > 0 {
		return "", sentences(adviceFor(r.Kind, incurable), alsoInvalidAdvice(r))
	}
	var advice []string
	for _, remedy := range remedies {
		advice = append(advice, remedyAdvice[remedy])
	}
	advice = append(advice, consentAdvice(remedies, r.Name), causeAdvice(r), alsoInvalidAdvice(r))
	return remedies[0], sentences(advice...)
}

// remediesFor returns the remedies that a blocker's fields need, and the fields that have none.
func remediesFor(r message.Refusal) (remedies []v1alpha1.Remedy, incurable []string) {
	refused := slices.Concat(r.Fields, r.Changed)
	if len(refused) == 0 {
		refused = []string{unnamedField(r.Kind)}
	}
	for _, path := range refused {
		switch remedy := remedyFor(r.Kind, path); {
		case slices.Contains(r.Changed, "spec."+path): // the server names volumeMode once more, without its parent
		case remedy == "" && path != "":
			incurable = append(incurable, path)
		case remedy != "" && !slices.Contains(remedies, remedy):
			remedies = append(remedies, remedy)
		}
	}
	// An object that is made anew with a new selector is the larger change, and takes the lead.
	if len(remedies) > 1 && remedies[0] == v1alpha1.SwitchStrategy {
		remedies = append(remedies[1:], remedies[0])
	}
	return remedies, incurable
}

// unnamedField stands in for the path where a paste has only the server's reason.
func unnamedField(kind string) string {
	if kind == "StatefulSet" {
		return "spec"
	}
	return ""
}
