// Package format1 converts what the first release stored, in which a step was known by its name, into format 2.
// It has its own types for both formats, so that it need not change when the remedies do.
package format1

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Plan is a frozen plan of format 1.
type Plan struct {
	Summary     v1alpha1.Plan `json:"summary"`
	Repairs     []repair      `json:"repairs"`
	Migrations  []group       `json:"migrations"`
	Adjustments []claim       `json:"adjustments"`
}

type repair struct {
	replace.Change
	Remedy v1alpha1.Remedy `json:"remedy"`
}

// group and claim are also what format 2 stores, once a claim has its strategy.
type group struct {
	Claims    []claim    `json:"claims"`
	Consumers []consumer `json:"consumers,omitempty"`
}

type claim struct {
	replace.Change
	Volume      string          `json:"volume"`
	StatefulSet string          `json:"statefulSet,omitempty"`
	Exclusive   bool            `json:"exclusive,omitempty"`
	Mover       json.RawMessage `json:"mover,omitempty"`
	Strategy    string          `json:"strategy"`
}

type consumer struct {
	kube.Ref
	Orphan bool `json:"orphan,omitempty"`
}

// Read decodes a plan, and gives each claim the strategy that its steps amounted to.
func Read(stored []byte) (*Plan, error) {
	p := &Plan{}
	if err := json.Unmarshal(stored, p); err != nil {
		return nil, err
	}
	for _, g := range p.Migrations {
		if len(g.Claims) == 0 {
			return nil, errors.New("a migration has no claim")
		}
		for i, c := range g.Claims {
			g.Claims[i].Strategy = map[bool]string{false: "warm-copy", true: "cold-copy"}[c.Exclusive]
		}
	}
	for i, c := range p.Adjustments {
		p.Adjustments[i].Strategy = map[bool]string{false: "expand", true: "discard"}[c.Volume == ""]
	}
	return p, nil
}

// Work returns each remedy's work as format 2 has it.
func (p *Plan) Work() map[v1alpha1.Remedy]json.RawMessage {
	changes, alone := map[v1alpha1.Remedy][]replace.Change{}, slices.Clone(p.Adjustments)
	for _, r := range p.Repairs {
		if r.Remedy == v1alpha1.MigratePVC {
			alone = append(alone, claim{Change: r.Change, Strategy: "recreate"})
		} else {
			changes[r.Remedy] = append(changes[r.Remedy], r.Change)
		}
	}
	work := map[v1alpha1.Remedy]json.RawMessage{v1alpha1.MigratePVC: encode(object{"groups": p.Migrations, "alone": alone})}
	for name, list := range changes {
		work[name] = encode(list)
	}
	return work
}

// MigratesTemplateClaims reports whether the plan changes claims that a StatefulSet has made.
func (p *Plan) MigratesTemplateClaims() bool {
	return len(p.Adjustments) > 0 || slices.ContainsFunc(p.Migrations, func(g group) bool {
		return slices.ContainsFunc(g.Claims, func(c claim) bool { return c.StatefulSet != "" })
	})
}

func (g group) id() string { return g.Claims[0].ID() }

func (g group) name() string {
	var names []string
	for _, c := range g.Claims {
		names = append(names, c.Name)
	}
	return strings.Join(names, ", ")
}

type object = map[string]any

func encode(value any) json.RawMessage {
	// Encoding what was decoded from JSON cannot fail.
	data, _ := json.Marshal(value)
	return data
}
