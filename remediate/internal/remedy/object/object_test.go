package object_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func settings(r *remedytest.Run) *corev1.ConfigMap {
	return apitest.Get[corev1.ConfigMap](r.NS, "settings")
}

func planned(t *testing.T) *remedytest.Run {
	return remedytest.Planned(t, remedytest.Sealed("ConfigMap", "a"), remedytest.Sealed("ConfigMap", "b"))
}

func TestForwardAndBack(t *testing.T) {
	r := planned(t)
	r.ExpectCure(v1alpha1.RecreateObject, "No running pod uses it")
	r.Do("recreate")
	r.Expect(settings(r)).To(And(HaveField("Data", HaveKeyWithValue("key", "b")), HaveField("Immutable", BeNil())), "Helm seals it")
	r.Abort()
	r.Expect(settings(r)).To(And(HaveField("Data", HaveKeyWithValue("key", "a")), HaveField("Immutable", HaveValue(BeTrue()))))
}

func TestUndoKeepsAnotherKey(t *testing.T) {
	r := planned(t)
	r.Do("recreate")
	apitest.Change(r.NS, "settings", func(c *corev1.ConfigMap) { c.Data["other"] = "c" })
	r.Abort()
	r.Expect(settings(r).Data).To(Equal(map[string]string{"key": "a", "other": "c"}))
}

func TestUndoLeavesAChangeToTheSameKey(t *testing.T) {
	r := planned(t)
	r.Do("recreate")
	apitest.Change(r.NS, "settings", func(c *corev1.ConfigMap) { c.Data["key"] = "c" })
	theirs := settings(r)
	r.ExpectLeft("recreate", "somebody else has changed its data.key")
	r.Expect(settings(r)).To(Equal(theirs))
}

func TestPlanListsThePodsThatKeepTheOldContents(t *testing.T) {
	t.Parallel()
	for kind, words := range map[string][2]string{"ConfigMap": {"configMap", "name"}, "Secret": {"secret", "secretName"}} {
		t.Run(kind, func(t *testing.T) {
			r := remedytest.Installed(t, remedytest.Sealed(kind, "hunter1"))
			for name, uses := range map[string][2]string{
				"env":       {"env: [{name: A, valueFrom: {KINDKeyRef: {name: settings, key: key}}}]"},
				"env-from":  {"envFrom: [{KINDRef: {name: settings}}]"},
				"projected": {"", "volumes: [{name: v, projected: {sources: [{KIND: {name: settings}}]}}]"},
				"volume":    {"", "volumes: [{name: v, KIND: {NAME: settings}}]"},
				"unrelated": {"envFrom: [{KINDRef: {name: other}}]"},
				"ended":     {"envFrom: [{KINDRef: {name: settings}}]", "restartPolicy: Never"},
			} {
				r.NS.Create(strings.NewReplacer("KIND", words[0], "NAME", words[1]).Replace(fmt.Sprintf(
					"{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: %s, containers: [{name: c, image: c, %s}], %s}}",
					name, apitest.NodeName, uses[0], uses[1])))
			}
			r.NS.Eventually("a pod to end", func(g Gomega) { g.Expect(apitest.Get[corev1.Pod](r.NS, "ended")).To(Satisfy(kube.PodEnded)) })
			plan := r.Plan(remedytest.Sealed(kind, "hunter2"))
			r.ExpectCure(v1alpha1.RecreateObject, "A restart is not enough",
				"These use it: env on node1, env-from on node1, projected on node1, volume on node1.")
			r.Expect(json.Marshal(plan)).NotTo(MatchRegexp("hunter|aHVudGVy"), "contents, plain or in base64")
			r.Finish()
		})
	}
}

func binding(role, group string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: readers},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %s}, subjects: [{kind: Group, name: %q}]}`, role, group)
}

func TestBindingGetsItsNewRole(t *testing.T) {
	r := remedytest.Planned(t, binding("a", "staff"), binding("b", "staff"))
	r.ExpectCure(v1alpha1.RecreateObject, "lose the old role")
	r.Finish()
	r.Expect(apitest.Get[rbacv1.RoleBinding](r.NS, "readers").RoleRef.Name).To(Equal("b"))
}

func TestBindingOfOurOwnGroupBlocks(t *testing.T) {
	r := remedytest.Installed(t, binding("a", "system:masters"))
	r.Plan(binding("b", "system:masters"))
	r.ExpectBlocked("which we act as")
}
