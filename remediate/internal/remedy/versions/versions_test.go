package versions_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

const (
	sized  = "properties: {size: {type: integer}}"
	legacy = "properties: {size: {type: integer}, colour: {type: string}}"
)

var current = remedytest.Version("v1", true, sized)

// withOldObjects leaves objects stored as v1beta1 under a definition that stores v1.
func withOldObjects(t *testing.T, count int, spec string, edits ...apitest.Edit) *remedytest.Run {
	return withSchemas(t, legacy, current, slices.Repeat([]string{spec}, count), edits...)
}

// withSchemas does so for an old version's schema, a new version, and the objects' specs.
func withSchemas(t *testing.T, old, next string, specs []string, edits ...apitest.Edit) *remedytest.Run {
	r := remedytest.New(t)
	r.Install(r.Definition(remedytest.Version("v1beta1", true, old)), edits...)
	r.Widgets("v1beta1")
	for i, spec := range specs {
		r.NS.Create(r.Widget("v1beta1", fmt.Sprint("w", i), spec))
	}
	r.Release.Upgrade(r.Definition(remedytest.Version("v1beta1", false, old), next))
	r.Widgets("v1")
	return r
}

func stored(r *remedytest.Run) any {
	return kube.Value(r.Live(kube.Definitions, "widgets."+r.Group()), "status.storedVersions")
}

func TestNoObjectIsLost(t *testing.T) {
	remedytest.UnderBothMethods(t, func(t *testing.T, method apitest.Edit) {
		const count = 60
		r := withOldObjects(t, count, "size: 3", method)
		r.Expect(r.Plan(r.Definition(current)).Blockers[0].Changes).To(ConsistOf(v1alpha1.Change{Field: "status.storedVersions", Old: "v1beta1, v1", New: "v1"}))
		r.ExpectCure(v1alpha1.TrimStoredVersions, "(60, in all namespaces)", "with their contents unchanged")
		before, err := r.Widgets("v1").List(t.Context(), r.NS.Client)
		r.Expect(err).NotTo(HaveOccurred())
		r.Finish()
		for _, old := range before {
			now := r.Live(kube.RefTo(old), old.GetName())
			r.Expect(now).To(And(HaveField("GetUID()", old.GetUID()), HaveField("Object", HaveKeyWithValue("spec", old.Object["spec"]))))
			r.Expect(now.GetResourceVersion()).NotTo(Equal(old.GetResourceVersion()), "it has been written")
			r.Expect(now.GetManagedFields()).To(HaveEach(HaveField("APIVersion", old.GetAPIVersion())))
		}
		r.Expect(before).To(HaveLen(count))
		r.Expect(r.NS.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(kube.Fresh(before[0])), client.FieldOwner("another"))).To(Succeed())
	})
}

func TestUndoListsTheVersionAgain(t *testing.T) {
	r := withOldObjects(t, 1, "size: 3")
	r.Plan(r.Definition(current))
	r.DoUpTo("trim-versions")
	r.Do("trim-versions")
	r.Expect(stored(r)).To(ConsistOf("v1"))
	r.Abort()
	r.Expect(stored(r)).To(HaveExactElements("v1beta1", "v1"))
}

func TestFieldThatTheNewVersionLacks(t *testing.T) {
	r := withOldObjects(t, 1, "colour: red")
	r.Plan(r.Definition(current))
	r.ExpectBlocked("w0 has spec.colour in v1beta1, and would lose that in v1")
}

func TestOldVersionThatIsNotServed(t *testing.T) {
	r := withOldObjects(t, 1, "colour: red")
	r.ByHand(kube.Definitions, "widgets."+r.Group(), `{"op": "add", "path": "/spec/versions/0/served", "value": false}`)
	r.Plan(r.Definition(current))
	r.ExpectBlocked("v1beta1 has spec.colour, which v1 lacks")
	r.ByHand(kube.Definitions, "widgets."+r.Group(), `{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour"}`)
	r.Look()
	r.ExpectCure(v1alpha1.TrimStoredVersions)
}

func TestDefinitionThatChangesMeanwhile(t *testing.T) {
	r := withOldObjects(t, 1, "size: 3")
	r.Plan(r.Definition(current))
	r.Do("store-anew")
	r.ByHand(kube.Definitions, "widgets."+r.Group(),
		`{"op": "add", "path": "/spec/versions/0/storage", "value": true}, {"op": "add", "path": "/spec/versions/1/storage", "value": false}`)
	r.ExpectFailure("trim-versions", "somebody else has changed")
	r.Look()
	r.ExpectBlocked("being stored as v1beta1, which the chart drops")
}

func TestDefinitionInTheCRDsFolder(t *testing.T) {
	r := withOldObjects(t, 1, "size: 3")
	r.Release.FailUnstored(fmt.Sprintf(`failed to apply CustomResourceDefinitions: failed to update CustomResourceDefinition(s): failed to replace object: `+
		`CustomResourceDefinition.apiextensions.k8s.io "widgets.%s" is invalid: status.storedVersions[0]: Invalid value: "v1beta1": must appear in spec.versions`, r.Group()))
	// The deployed revision has the definition among its templates. If it has moved to the folder, Helm deletes it with its objects.
	r.Expect(r.Look().Deletions).To(ConsistOf(ContainSubstring("every object of its kind")))
	r.ByHand(kube.Definitions, "widgets."+r.Group(), `{"op": "add", "path": "/metadata/annotations/helm.sh~1resource-policy", "value": "keep"}`)
	r.Look()
	r.ExpectCure(v1alpha1.TrimStoredVersions)
	r.Expect(r.Play()).To(BeEmpty())
	r.Expect(r.Look()).To(BeNil())
	r.Release.Upgrade(r.Definition(current))
	r.Expect(r.Widgets("v1").List(context.Background(), r.NS.Client)).To(HaveLen(1))
}
