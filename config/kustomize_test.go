package config

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
)

const withRBACObjects = "{resources: [config/default], components: [config/components/rbac-objects]}"

var digest = "sha256:" + strings.Repeat("a", 64)

func TestMoverImageFollowsTheController(t *testing.T) {
	for _, c := range []struct{ base, change, want string }{
		{"default", "newTag: v2", "helm-remediator:v2"},
		{"default", "newName: 'mirror.example:5000/hr', digest: '" + digest + "'", "mirror.example:5000/hr@" + digest},
		{"lockdown", "newName: mirror.example/hr, newTag: v2", "mirror.example/hr:v2"},
	} {
		expectImage(t, overlay(t, "{resources: [config/"+c.base+"], images: [{name: helm-remediator, "+c.change+"}]}"), c.want)
	}
}

// grants lists what roles allow, as "verb resource".
func grants(t *testing.T, all objects, roles ...string) (list []string) {
	t.Helper()
	for _, role := range roles {
		for _, rule := range typed[rbacv1.ClusterRole](t, all, "ClusterRole/"+role).Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					list = append(list, verb+" "+resource)
				}
			}
		}
	}
	return list
}

func TestRecreatingBindingsIsOptIn(t *testing.T) {
	g := NewWithT(t)
	g.Expect(grants(t, build(t, "default"), "helm-remediator", "helm-remediator-repair")).NotTo(ContainElement(
		MatchRegexp(`\*|^(bind|escalate) |^(create|update|patch|delete) (cluster)?role`)))
	g.Expect(grants(t, overlay(t, withRBACObjects), "helm-remediator-repair")).To(ContainElements(
		"create rolebindings", "delete rolebindings", "create clusterrolebindings", "delete clusterrolebindings",
		"bind roles", "bind clusterroles"))
}

func TestLockdownRepairsNothingInItsOwnName(t *testing.T) {
	g, all := NewWithT(t), build(t, "lockdown")
	g.Expect(podOf(t, all).Spec.Containers[0].Args).To(ContainElement("--default-service-account=default"))
	var bound []string
	for key, obj := range all {
		if obj.GetKind() == "ClusterRoleBinding" {
			bound = append(bound, typed[rbacv1.ClusterRoleBinding](t, all, key).RoleRef.Name)
		}
	}
	g.Expect(grants(t, all, bound...)).To(And(ContainElement("impersonate serviceaccounts"), HaveEach(
		MatchRegexp(`^(get|list|watch|impersonate) | (helmreleases|kustomizations|remediations(/status)?|events|secrets|persistentvolumes)$`))))
}

func TestUsersCannotWriteAPlan(t *testing.T) {
	g, all := NewWithT(t), build(t, "default")
	reads := []string{"get remediations", "list remediations", "watch remediations"}
	for role, want := range map[string][]string{"view": reads, "edit": append(reads, "patch remediations", "delete remediations")} {
		g.Expect(grants(t, all, "helm-remediator-"+role)).To(ConsistOf(want))
		g.Expect(all["ClusterRole/helm-remediator-"+role].GetLabels()).To(Equal(
			map[string]string{"rbac.authorization.k8s.io/aggregate-to-" + role: "true"}))
	}
}
