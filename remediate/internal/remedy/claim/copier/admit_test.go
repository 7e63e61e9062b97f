package copier

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/moverpod"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/claim/volume"
)

const (
	rangeStart     = 1000660000
	namespaceLevel = "s0:c26,c5"
)

// openShift is a stand-in for OpenShift's admission, with three of its constraints. Everybody may use restricted-v2.
type openShift struct {
	client.Client
	// admin may use every constraint, and may ask for reviews.
	admin bool
	// grants has the further constraint of a service account.
	grants map[string]string
}

// admit fills in the pod by the most restrictive constraint that fits, and names that.
func (openShift) admit(pod *corev1.PodSpec, usable ...string) string {
	s := pod.SecurityContext
	user, level := ptr.Deref(s.RunAsUser, rangeStart), ptr.Deref(s.SELinuxOptions, corev1.SELinuxOptions{Level: namespaceLevel})
	switch confined := level.Level == namespaceLevel && len(pod.Containers[0].SecurityContext.Capabilities.Add) == 0; {
	case confined && user == rangeStart:
		s.SELinuxOptions, s.FSGroup, pod.Containers[0].SecurityContext.RunAsUser = &level, &user, &user
		return "restricted-v2"
	case confined && user != 0 && slices.Contains(usable, "nonroot-v2"):
		s.SELinuxOptions = &level
		return "nonroot-v2"
	case slices.Contains(usable, "privileged"):
		return "privileged"
	}
	return ""
}

func (o openShift) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	switch typed := obj.(type) {
	case *corev1.Pod:
		usable := []string{o.grants[cmp.Or(typed.Spec.ServiceAccountName, "default")]}
		if o.admin {
			usable = []string{"nonroot-v2", "privileged"}
		}
		if typed.Annotations["openshift.io/scc"] = o.admit(&typed.Spec, usable...); typed.Annotations["openshift.io/scc"] == "" {
			return apierrors.NewForbidden(corev1.Resource("pods"), typed.Name, errors.New("unable to validate against any security context constraint"))
		}
	case *kube.Object:
		if !o.admin {
			return apierrors.NewForbidden(corev1.Resource("podsecuritypolicyreviews"), "", errors.New("no role allows it"))
		}
		var pod corev1.PodSpec
		spec, _, _ := unstructured.NestedMap(typed.Object, "spec", "template", "spec")
		accounts, _, _ := unstructured.NestedStringSlice(typed.Object, "spec", "serviceAccountNames")
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &pod); err != nil {
			return err
		}
		answer := map[string]any{"name": accounts[0]}
		if name := o.admit(&pod, o.grants[accounts[0]]); name != "" {
			answer["allowedBy"] = map[string]any{"name": name}
		}
		typed.Object["status"] = map[string]any{"allowedServiceAccounts": []any{answer}}
	}
	return nil
}

func podSpec(g *WithT, fields string) *corev1.PodSpec {
	pod := &corev1.PodSpec{}
	g.Expect(yaml.UnmarshalStrict([]byte("{volumes: [{name: data, persistentVolumeClaim: {claimName: data}}], "+fields+"}"), pod)).To(Succeed())
	return pod
}

func TestOpenShiftIsAskedAboutTheMoversAccount(t *testing.T) {
	const running = "nodeName: node, serviceAccountName: app, securityContext: {seLinuxOptions: {level: '" + namespaceLevel + "'}, "
	for name, c := range map[string]struct {
		pod    string
		grants map[string]string
		// user is 0 for root.
		user             int64
		account, refusal string
	}{
		"the namespace's user":                 {pod: running + "runAsUser: 1000660000}", user: rangeStart},
		"a workload without pods":              {pod: "serviceAccountName: app", user: rangeStart},
		"root for the default account":         {pod: running + "runAsUser: 1001}", grants: map[string]string{"default": "privileged"}},
		"a user that its account is granted":   {pod: running + "runAsUser: 1001}", grants: map[string]string{"app": "nonroot-v2"}, user: 1001, account: "app"},
		"root that its account is granted":     {pod: running + "}", grants: map[string]string{"app": "privileged"}, account: "app"},
		"no account where none is needed":      {pod: running + "runAsUser: 1000660000}", grants: map[string]string{"app": "privileged"}, user: rangeStart},
		"a user outside the namespace's range": {pod: running + "runAsUser: 1001}", refusal: "security context constraint"},
		"an image's user":                      {pod: running + "}", refusal: "set runAsUser"},
	} {
		for _, admin := range []bool{true, false} {
			t.Run(name+map[bool]string{true: ", as admin"}[admin], func(t *testing.T) {
				g := NewWithT(t)
				p := PlacementOf(podSpec(g, c.pod), "data")
				err := p.Admit(t.Context(), kube.Cluster{Client: openShift{admin: admin, grants: c.grants}}, &volume.Claim{}, moverpod.Settings{})
				if c.refusal != "" {
					g.Expect(err).To(MatchError(ContainSubstring(c.refusal)))
					return
				}
				g.Expect(err).NotTo(HaveOccurred())
				pod := p.job(&volume.Claim{}, moverpod.Settings{}, task{}).Spec.Template.Spec
				g.Expect(pod.SecurityContext.RunAsUser).To(HaveValue(Equal(c.user)))
				g.Expect(pod.SecurityContext.SELinuxOptions.Level).To(Equal(namespaceLevel))
				g.Expect(pod.ServiceAccountName).To(Equal(c.account))
				g.Expect(pod.AutomountServiceAccountToken).To(HaveValue(BeFalse()))
				text, costs := p.Disclosure()
				if c.account == "" {
					g.Expect(costs).To(BeEmpty(), "the plan's ID stays")
				} else {
					g.Expect(append(costs, text)).To(And(HaveLen(2), HaveEach(ContainSubstring("account app"))))
				}
			})
		}
	}
}
