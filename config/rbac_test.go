package config

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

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
	g.Expect(grants(t, overlay(t, with("default", "rbac-objects")), "helm-remediator-repair")).To(ContainElements(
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

// bindings lists what is bound where, as "role in namespace", and checks that it is bound to this account alone.
func bindings(t *testing.T, all objects, namespace, account string) (list []string) {
	t.Helper()
	g := NewWithT(t)
	for key, obj := range all {
		if kind := obj.GetKind(); kind == "RoleBinding" || kind == "ClusterRoleBinding" {
			binding := typed[rbacv1.RoleBinding](t, all, key)
			g.Expect(binding.Subjects).To(ConsistOf(rbacv1.Subject{Kind: "ServiceAccount", Namespace: namespace, Name: account}), key)
			g.Expect(all).To(HaveKey(binding.RoleRef.Kind + "/" + binding.RoleRef.Name))
			g.Expect(binding.Namespace == "").To(Equal(kind == "ClusterRoleBinding"), key)
			list = append(list, binding.RoleRef.Name+" in "+cmp.Or(binding.Namespace, "all"))
		}
	}
	return list
}

func TestNamespacedRightsFollowTheNamespace(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	own := []string{"helm-remediator in team", "helm-remediator-repair in team", "helm-remediator-leader-election in team", "helm-remediator-volumes in all"}

	all := overlay(t, "{namespace: team, resources: [config/namespaced, config/monitoring], components: [config/components/network-policy]}")
	g.Expect(bindings(t, all, "team", "helm-remediator")).To(ConsistOf(own))
	g.Expect(all).NotTo(HaveKey(HavePrefix("Namespace/")), "kubectl delete -k would delete the team's namespace")
	for _, kind := range []string{"Deployment", "ServiceAccount", "NetworkPolicy", "PodMonitor"} {
		g.Expect(all[kind+"/helm-remediator"].GetNamespace()).To(Equal("team"), kind)
	}
	g.Expect(grants(t, all, "helm-remediator-volumes")).To(HaveEach(MatchRegexp(`^(get|list) |^patch persistentvolumes$`)))

	all = chart(t, "helm4", "team", "{watchAllNamespaces: false, targetNamespaces: [shop, team]}")
	g.Expect(bindings(t, all, "team", "helm-remediator")).To(ConsistOf(append(own, "helm-remediator-repair in shop")))

	all = chart(t, "helm4", "team", "{watchAllNamespaces: false, targetNamespaces: [shop], diagnoseOnly: true}")
	g.Expect(bindings(t, all, "team", "helm-remediator")).To(ConsistOf(own[0], own[2], own[3], "helm-remediator-diagnose in team", "helm-remediator-diagnose in shop"))
	g.Expect(grants(t, all, "helm-remediator-volumes")).To(HaveEach(MatchRegexp(`^(get|list) `)))
}

func TestDiagnoseWritesOnlyUnderItsPolicy(t *testing.T) {
	t.Parallel()
	g, all := NewWithT(t), overlay(t, "{namespace: tools, resources: [config/diagnose]}")
	g.Expect(podOf(t, all).Spec.Containers[0].Args).To(ContainElement("--diagnose-only"))
	g.Expect(bindings(t, all, "tools", "helm-remediator")).To(ConsistOf(
		"helm-remediator in all", "helm-remediator-diagnose in all", "helm-remediator-leader-election in tools"))
	g.Expect(grants(t, all, "helm-remediator")).To(HaveEach(MatchRegexp(`^(get|list|watch) | (remediations(/status)?|events)$`)))
	// The policy does not match subresources, and leaves out Leases and events.
	g.Expect(grants(t, all, "helm-remediator-diagnose")).To(HaveEach(And(
		MatchRegexp(`^(get|list|create|update|patch) [a-z]+$`), Not(MatchRegexp(` (leases|events)$`)))))

	policy := typed[admissionv1.ValidatingAdmissionPolicy](t, all, diagnosePolicy)
	g.Expect(typed[admissionv1.ValidatingAdmissionPolicyBinding](t, all, "ValidatingAdmissionPolicyBinding/helm-remediator-diagnose").Spec).To(Equal(
		admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: policy.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}}))
}

func TestOnCallReadsNoSecretAndWritesNoWorkload(t *testing.T) {
	t.Parallel()
	g, all := NewWithT(t), overlay(t, with("default", "approvers"))
	g.Expect(grants(t, all, "helm-remediator-approver")).To(ConsistOf("approve remediations"))
	g.Expect(grants(t, all, "helm-remediator-on-call")).To(And(ContainElement("approve remediations"), HaveEach(MatchRegexp(
		`^(get|list|watch) (remediations|helmreleases|kustomizations|events|persistentvolumeclaims)$|^patch (remediations|helmreleases)$|^approve remediations$`))))
}

// installations are all that we ship with roles or a controller, by name.
func installations(t *testing.T) map[string]objects {
	t.Helper()
	all := map[string]objects{"examples/check": parse(t, read(t, "examples/check/rbac.yaml"))}
	for _, dir := range []string{"default", "lockdown", "diagnose", "diagnose-lockdown", "namespaced", "examples/shards"} {
		all[dir] = build(t, dir)
	}
	for _, component := range []string{"rbac-objects", "all-kinds", "workload-identity", "approvers", "network-policy"} {
		all[component] = overlay(t, with("default", component))
	}
	for _, values := range []string{"{}", "lockdown: {enabled: true}", "{watchAllNamespaces: false, diagnoseOnly: true}",
		"{watchAllNamespaces: false, diagnoseOnly: true, lockdown: {enabled: true}}"} {
		all["chart with "+values] = chart(t, "helm4", namespace, values)
	}
	return all
}

func TestEveryInstallation(t *testing.T) {
	t.Parallel()
	all := installations(t)
	t.Run("opens no kubelet", func(t *testing.T) {
		g := NewWithT(t)
		for name, installed := range all {
			for key, obj := range installed {
				if kind := obj.GetKind(); kind != "Role" && kind != "ClusterRole" {
					continue
				}
				for _, rule := range typed[rbacv1.ClusterRole](t, installed, key).Rules {
					// That component is the right to every kind, and a role cannot leave one out. No subresource answers to list.
					if name != "all-kinds" && (name != "examples/check" || !slices.Equal(rule.Verbs, []string{"list"})) {
						g.Expect(rule.Resources).NotTo(ContainElement(ContainSubstring("*")), "%s in %s", key, name)
					}
					g.Expect(rule.Resources).NotTo(ContainElement(HavePrefix("nodes/")), "%s in %s", key, name)
				}
			}
		}
	})
	t.Run("may read helm-controller in any namespace", func(t *testing.T) {
		covers := func(all []string, one string) bool { return slices.Contains(all, one) || slices.Contains(all, "*") }
		for name, installed := range all {
			var verbs []string
			for key, obj := range installed {
				if obj.GetKind() != "ClusterRoleBinding" {
					continue
				}
				role := typed[rbacv1.ClusterRoleBinding](t, installed, key).RoleRef.Name
				for _, rule := range typed[rbacv1.ClusterRole](t, installed, "ClusterRole/"+role).Rules {
					if covers(rule.APIGroups, "apps") && covers(rule.Resources, "deployments") &&
						(rule.ResourceNames == nil || slices.Contains(rule.ResourceNames, "helm-controller")) {
						verbs = append(verbs, rule.Verbs...)
					}
				}
			}
			NewWithT(t).Expect(verbs).To(ContainElements("get", "list"), name)
		}
	})
	t.Run("has no pprof, and overrides helm-controller's flags only under lockdown", func(t *testing.T) {
		for name, installed := range all {
			unwanted := "^--(pprof|default-|insecure-kubeconfig-)"
			if strings.Contains(name, "lockdown") {
				unwanted = "^--(pprof|default-(kubeconfig|to)|insecure-kubeconfig-)"
			}
			for key, obj := range installed {
				if obj.GetKind() == "Deployment" {
					args := typed[appsv1.Deployment](t, installed, key).Spec.Template.Spec.Containers[0].Args
					NewWithT(t).Expect(args).NotTo(ContainElement(MatchRegexp(unwanted)), "%s in %s", key, name)
				}
			}
		}
	})
}
