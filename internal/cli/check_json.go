package cli

import (
	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

type checkDocument struct {
	Verdict        string                  `json:"verdict"`
	Kustomizations []kustomizationDocument `json:"kustomizations"`
	Releases       []reportDocument        `json:"releases"`
	NotFollowed    []string                `json:"notFollowed"`
}

// fateDocument has the keys that Kustomizations and releases share beyond a plan's.
type fateDocument struct {
	New       bool   `json:"new"`
	Unchanged bool   `json:"unchanged"`
	Removed   bool   `json:"removed"`
	Error     string `json:"error"`
}

type reportDocument struct {
	planDocument
	fateDocument
	Chart string `json:"chart"`
	// Consent is the annotation by which the repair would start.
	Consent string `json:"consent"`
	Waits   string `json:"waits"`
}

type kustomizationDocument struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Verdict   string `json:"verdict"`
	fateDocument
	Pruned    []string           `json:"pruned"`
	Deletions []string           `json:"deletions"`
	Blockers  []v1alpha1.Blocker `json:"blockers"`
	Problems  []string           `json:"problems"`
	Unchecked []string           `json:"unchecked"`
	Warnings  []string           `json:"warnings"`
	Notes     []string           `json:"notes"`
}

func (v checkView) document() checkDocument {
	all := checkDocument{Verdict: v.verdict(), Kustomizations: []kustomizationDocument{}, Releases: []reportDocument{}, NotFollowed: orEmpty(v.NotFollowed)}
	for _, r := range v.Reports {
		plan, fate := documentOf(r.Unit.ObjectKey, &r.Plan), fateDocument{New: r.New, Unchanged: r.Unchanged, Removed: r.Removed}
		if plan.Verdict = v.verdictOn(r); r.Err != nil {
			fate.Error = r.Err.Error()
		}
		if r.Unit.Kind != input.Releases {
			all.Kustomizations = append(all.Kustomizations, kustomizationDocument{
				Namespace: plan.Namespace, Name: plan.Release, Verdict: plan.Verdict, fateDocument: fate, Pruned: orEmpty(r.Pruned), Deletions: plan.Deletions,
				Blockers: plan.Blockers, Problems: plan.Problems, Unchecked: plan.Unchecked, Warnings: plan.Warnings, Notes: plan.Notes,
			})
			continue
		}
		one := reportDocument{planDocument: plan, fateDocument: fate, Chart: r.Chart}
		switch {
		case r.Err != nil || r.Plan.Summary.Blocked() && r.Start.Reason != policy.None:
		case r.Start.Reason == policy.None:
			one.Consent, one.Waits = r.Start.Consent, r.Start.Window.Why
		default:
			one.Waits = r.Start.Message
		}
		all.Releases = append(all.Releases, one)
	}
	return all
}
