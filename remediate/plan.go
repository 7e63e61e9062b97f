// Package remediate finds the objects that block a Helm release, and plans the steps that repair them.
package remediate

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
	"github.com/helm-remediator/helm-remediator/remediate/volume"
)

// planFormat is the version of a stored Plan. Steps' names are part of the format.
const planFormat = 1

// Plan is a diagnosis, with all that is needed to carry it out. It is stored as JSON when it starts to run.
type Plan struct {
	Format int `json:"format"`
	// Summary is what users see.
	Summary v1alpha1.Plan `json:"summary"`
	// Revision is the newest Helm revision.
	Revision   int             `json:"revision"`
	Repairs    []*repair       `json:"repairs,omitempty"`
	Migrations []*volume.Group `json:"migrations,omitempty"`
	// Adjustments are StatefulSets' claims that come to match their template without a copy.
	Adjustments []*volume.Claim `json:"adjustments,omitempty"`
}

// repair is a remedy for one object, other than moving its data.
type repair struct {
	replace.Change
	Remedy v1alpha1.Remedy `json:"remedy"`
}

// Steps returns the plan's steps. All that can be taken back comes before the first that cannot.
func (p *Plan) Steps(options volume.Options) []step.Step {
	var all stages
	for _, r := range p.Repairs {
		remedyOf(r.Remedy).steps(&r.Change, &all)
	}
	spansNamespaces := slices.ContainsFunc(p.Migrations, func(g *volume.Group) bool {
		return g.Claims[0].Namespace != p.Migrations[0].Claims[0].Namespace
	})
	var warm, cutOvers []step.Step
	for _, group := range p.Migrations {
		first, second := group.Steps(options, spansNamespaces)
		warm, cutOvers = append(warm, first...), append(cutOvers, second...)
	}
	for _, claim := range p.Adjustments {
		cutOvers = append(cutOvers, claim.Adjust())
	}
	return slices.Concat(all.waits, warm, all.replacements, cutOvers, all.deletions)
}

// MigratesTemplateClaims reports whether the plan changes claims that a StatefulSet has made.
func (p *Plan) MigratesTemplateClaims() bool {
	return len(p.Adjustments) > 0 || slices.ContainsFunc(p.Migrations, func(g *volume.Group) bool {
		return slices.ContainsFunc(g.Claims, func(c *volume.Claim) bool { return c.StatefulSet != "" })
	})
}

// Validate checks a plan that was read back from storage, where others can write.
func (p *Plan) Validate() error {
	if p.Format != planFormat {
		return fmt.Errorf("the stored plan has format %d, and this version reads %d", p.Format, planFormat)
	}
	valid := !slices.ContainsFunc(p.Repairs, func(r *repair) bool { return r == nil || !covers(r.Remedy, &r.Change) })
	claims := slices.Clone(p.Adjustments)
	for _, group := range p.Migrations {
		if valid = valid && group != nil && len(group.Claims) > 0; valid {
			claims = append(claims, group.Claims...)
			valid = !slices.ContainsFunc(group.Claims, func(c *volume.Claim) bool {
				return c == nil || c.Namespace != group.Claims[0].Namespace
			}) && !slices.ContainsFunc(group.Consumers, func(c volume.Consumer) bool { return c.Orphan && c.Kind != "StatefulSet" })
		}
	}
	if !valid || slices.ContainsFunc(claims, func(c *volume.Claim) bool { return c == nil || !covers(v1alpha1.MigratePVC, &c.Change) }) {
		return errors.New("the stored plan holds a change that no remedy makes")
	}
	return nil
}

// covers reports whether the table gives the remedy to this change.
func covers(remedy v1alpha1.Remedy, change *replace.Change) bool {
	k := kindOf(schema.FromAPIVersionAndKind(change.APIVersion, change.Kind))
	if k == nil || len(change.Fields) == 0 || change.Target == nil && remedy != v1alpha1.RerunJob {
		return false
	}
	return remedy != "" && remedyFor(k.name, change.Fields[0]) == remedy &&
		!slices.ContainsFunc(change.Fields, func(path string) bool {
			return !slices.ContainsFunc(k.fields, func(f field) bool { return f.path == path && f.remedy != "" })
		})
}
