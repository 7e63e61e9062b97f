package workload_test

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/workload"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestLabelsOutsideTheSelectorStay(t *testing.T) {
	remedytest.Repair{
		Field:  "spec.selector",
		Live:   `{replicas: 7, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a, canary: "1", v: "1"}}}}`,
		Target: `{replicas: 1, selector: {matchLabels: {name: a}, matchExpressions: [{key: canary, operator: DoesNotExist}]}, template: {metadata: {labels: {name: a, v: "2"}}}}`,
		Want:   `{replicas: 7, selector: {matchLabels: {name: a}, matchExpressions: [{key: canary, operator: DoesNotExist}]}, template: {metadata: {labels: {app: a, name: a, v: "1"}}}}`,
	}.Check(t, workload.Remedy)
}
