package flux

import (
	"context"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// oneSecret is a namespace at resource version 100.
type oneSecret struct {
	client.Reader
	value string
}

func (s oneSecret) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.SetResourceVersion("100")
	list.(*corev1.SecretList).Items = []corev1.Secret{{Data: map[string][]byte{"password": []byte(s.value)}}}
	return nil
}

func TestNeighboursListingOfSecretsIsUsedOnlyIfItFollowsTheRender(t *testing.T) {
	const earlier, later = "earlier-password", "later-password"
	now := time.Now()
	type neighbour struct {
		viewer  string
		records []string
		failed  time.Time
	}
	for name, c := range map[string]struct {
		neighbour
		learns string
	}{
		"an older render":         {neighbour{"tenant", []string{"100", "99"}, now.Add(-time.Minute)}, earlier},
		"a newer record":          {neighbour{"tenant", []string{"101", "99"}, now.Add(-time.Minute)}, later},
		"a render with no record": {neighbour{"tenant", []string{"99"}, now}, later},
		"a render of our own":     {neighbour{"tenant", []string{"", "99"}, now.Add(-time.Minute)}, later},
		"another identity":        {neighbour{"other", []string{"99"}, now.Add(-time.Minute)}, later},
	} {
		g, store := NewWithT(t), &listing.Store{}
		learn := func(n neighbour, value string) *mask.Mask {
			hr, m := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}}, &mask.Mask{}
			hr.Status.Conditions = []metav1.Condition{{LastTransitionTime: metav1.NewTime(n.failed)}}
			var renders []release.Render
			for _, version := range n.records {
				renders = append(renders, release.Render{Subcharts: true, RecordVersion: version})
			}
			live := LiveSecrets{Reader: oneSecret{value: value}, Share: listing.Share{Store: store, Viewer: n.viewer}, Now: now}
			g.Expect(LearnRendered(t.Context(), m, live, hr, renders)).To(Succeed())
			return m
		}
		learn(neighbour{viewer: "tenant", records: []string{"1"}}, earlier)
		g.Expect(learn(c.neighbour, later).Text("it is "+c.learns)).NotTo(ContainSubstring(c.learns), name)
	}
}
