package claim

import "github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/copier"

// disclose returns what the plan says about a mover's rights, and has the plan's ID cover those that go beyond the usual.
func (c *candidate) disclose(mover copier.Placement) string {
	text, costs := mover.Disclosure()
	c.blocker.Costs = append(c.blocker.Costs, costs...)
	return text
}
