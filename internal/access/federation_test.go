package access

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestOwnCredentialsGoNowhereUnasked(t *testing.T) {
	g := NewWithT(t)
	c := fake.NewClientBuilder().WithObjects(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: "cluster"}, Data: map[string]string{"provider": "generic", "address": "https://cluster.invalid"},
	}).Build()
	config := func(context.Context, client.Client, *corev1.ConfigMap) (*rest.Config, error) { return nil, nil }
	read := func(f Federation, name string) (string, error) {
		return f.readConfigMap(t.Context(), c, "tenant", name)
	}

	_, err := read(Federation{Config: config}, "cluster")
	g.Expect(err).To(And(BeAssignableToTypeOf(KubeConfigError{}), MatchError(ContainSubstring("our own credentials"))))
	g.Expect(read(Federation{Config: config, DefaultServiceAccount: "deployer"}, "cluster")).To(ContainSubstring(`"serviceAccountName":"deployer"`))
	g.Expect(read(Federation{Config: config, AsSelf: true}, "cluster")).To(ContainSubstring(`"serviceAccountName":""`))
	_, err = read(Federation{Config: config, AsSelf: true}, "absent")
	g.Expect(err).To(MatchError(ContainSubstring("no ConfigMap absent")))
}
