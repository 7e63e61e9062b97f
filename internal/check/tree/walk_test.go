package tree_test

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/check/tree"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func unit(name string) input.ID { return input.NewID(input.Kustomizations, "flux", name) }

func object(id input.ID, value string) *kube.Object {
	obj := &kube.Object{Object: map[string]any{"spec": map[string]any{"value": value}}}
	obj.SetGroupVersionKind(id.Kind.WithVersion("v1"))
	obj.SetNamespace(id.Namespace)
	obj.SetName(id.Name)
	return obj
}

func writes(id input.ID, value string) tree.Effects {
	return tree.Effects{Applies: []input.ID{id}, Writes: []input.Object{{Object: object(id, value)}}}
}

// walk runs over live Kustomizations. Each unit's effects come from a function, which may read a value of the next state.
func walk(t *testing.T, live []string, effects func(task tree.Task, read func(input.ID) string) tree.Effects) (*tree.Walk, error) {
	mapper := apimeta.NewDefaultRESTMapper([]schema.GroupVersion{{Group: input.Kustomizations.Group, Version: "v1"}})
	mapper.Add(input.Kustomizations.WithVersion("v1"), apimeta.RESTScopeNamespace)
	cluster := fake.NewClientBuilder().WithScheme(runtime.NewScheme()).WithRESTMapper(mapper)
	for _, name := range live {
		cluster.WithObjects(object(unit(name), ""))
	}
	next := input.NewCluster(cluster.Build()).Unchanged()
	w := tree.New(next)
	return w, w.Run(t.Context(), func(_ context.Context, task tree.Task) tree.Effects {
		return effects(task, func(id input.ID) string {
			if obj, _ := next.Change(id); obj.Object != nil {
				return kube.Text(obj.Object, "spec.value")
			}
			return ""
		})
	})
}

var (
	setting = input.Setting("ConfigMap", "flux", "variables")
	claim   = input.NewID(kube.Claims.GroupKind(), "shop", "data")
)

func TestEffectsThatALaterWriteUndoesAreTakenBack(t *testing.T) {
	g := NewWithT(t)
	// The unit a is evaluated first, and drops its child unless it has the variable that z writes.
	w, err := walk(t, []string{"a", "child", "z"}, func(task tree.Task, read func(input.ID) string) tree.Effects {
		switch {
		case task == tree.Task{Unit: unit("child"), Removal: true}:
			return tree.Effects{Drops: []input.ID{claim}}
		case task.Unit == unit("z"):
			return writes(setting, "keep")
		case task.Unit == unit("a") && read(setting) == "":
			return tree.Effects{Drops: []input.ID{unit("child")}}
		}
		return tree.Effects{}
	})
	g.Expect(err).NotTo(HaveOccurred())
	_, deleted := w.Deleter("", claim)
	g.Expect(deleted).To(BeFalse())
	g.Expect(w.Tasks()).To(HaveEach(HaveField("Removal", false)))
}

func TestUnitsThatGoWithTheirNamespace(t *testing.T) {
	g := NewWithT(t)
	w, err := walk(t, []string{"root", "app"}, func(task tree.Task, _ func(input.ID) string) tree.Effects {
		switch task {
		case tree.Task{Unit: unit("root")}:
			return tree.Effects{Drops: []input.ID{input.Namespace("flux")}}
		case tree.Task{Unit: unit("app"), Removal: true}:
			return tree.Effects{Drops: []input.ID{claim}}
		}
		return tree.Effects{}
	})
	g.Expect(err).NotTo(HaveOccurred())
	deleter, _ := w.Deleter("", claim)
	g.Expect(w.Causes(deleter)).To(Equal([]tree.Task{{Unit: unit("root")}}))
	g.Expect(w.Unit(unit("root"))).To(BeNil())
	_, elsewhere := w.Deleter("other", claim)
	g.Expect(elsewhere).To(BeFalse())
}

func TestLongChainEndsAndFlipFlopDoesNot(t *testing.T) {
	g := NewWithT(t)
	w, err := walk(t, []string{"0"}, func(task tree.Task, _ func(input.ID) string) (none tree.Effects) {
		if len(task.Unit.Name) == 30 {
			return none
		}
		return writes(unit(task.Unit.Name+"0"), "")
	})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(w.Tasks()).To(HaveLen(30))

	_, err = walk(t, []string{"a"}, func(_ tree.Task, read func(input.ID) string) tree.Effects {
		return writes(setting, fmt.Sprint(read(setting) != "true"))
	})
	g.Expect(err).To(MatchError(And(ContainSubstring("cycle"), ContainSubstring("Kustomization flux/a"))))
}
