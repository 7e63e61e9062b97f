package remediate

import (
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/kustomize"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// Hide masks every part of a plan that users see. The work that the steps do stays as it is.
func (p *Plan) Hide(m *mask.Mask) {
	m.Plan(&p.Summary)
	p.Notes, p.Unchecked, p.Unsure = m.Texts(p.Notes), m.Texts(p.Unchecked), m.Error(p.Unsure)
	for i := range p.Pins {
		pin := &p.Pins[i]
		pin.Obstacle = m.Text(pin.Obstacle)
		// A patch cannot be masked, since applying it would write "(hidden)" into the object.
		if slices.ContainsFunc(pin.Patches, func(patch kustomize.Patch) bool { return holdsSecret(m, patch) }) {
			pin.Patches, pin.Obstacle = nil, "A patch would put a value into Git that may have come from a Secret. Give the chart its earlier values instead."
		}
	}
}

func holdsSecret(m *mask.Mask, patch kustomize.Patch) bool {
	type operation struct {
		Path  string
		Value any
	}
	var operations []operation
	return yaml.Unmarshal([]byte(patch.Patch), &operations) != nil || slices.ContainsFunc(operations, func(op operation) bool {
		_, hidden := m.Field(strings.ReplaceAll(op.Path, "/", "."), op.Value)
		return hidden
	})
}
