package statefulset_test

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/statefulset"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func TestClaimTemplateTakesAnEmptyDirsPlace(t *testing.T) {
	remedytest.Repair{
		Field:  "spec.volumeClaimTemplates",
		Live:   `{template: {spec: {volumes: [{name: data, emptyDir: {}}], containers: [{name: c, image: old, volumeMounts: [{name: data, mountPath: /old}]}]}}}`,
		Target: `{volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{name: c, image: new, volumeMounts: [{name: data, mountPath: /new}]}]}}}`,
		Want:   `{volumeClaimTemplates: [{metadata: {name: data}}], template: {spec: {containers: [{name: c, image: old, volumeMounts: [{name: data, mountPath: /new}]}]}}}`,
	}.Check(t, statefulset.Remedy)
}
