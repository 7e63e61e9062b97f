package release

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// helm stores and prunes revisions as Helm does, and counts the requests for them.
type helm struct {
	storage
	maxHistory, last int
	gets, lists      int
}

func (h *helm) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	h.lists++
	return h.storage.List(ctx, list, options...)
}

func (h *helm) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	h.gets++
	i := slices.IndexFunc(h.secrets, func(s corev1.Secret) bool { return s.Name == key.Name })
	if i < 0 {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	h.secrets[i].DeepCopyInto(into.(*corev1.Secret))
	return nil
}

const upgraded, refused, rolledBack = "Upgrade complete", `Upgrade "harbor" failed`, "Rollback to 1"

func (h *helm) store(descriptions ...string) {
	isDeployed := func(s corev1.Secret) bool { return s.Labels["status"] == "deployed" }
	for _, description := range descriptions {
		for h.maxHistory > 0 && len(h.secrets) >= h.maxHistory {
			oldest := slices.IndexFunc(h.secrets, func(s corev1.Secret) bool { return !isDeployed(s) })
			if oldest < 0 {
				break
			}
			h.secrets = slices.Delete(h.secrets, oldest, oldest+1)
		}
		status := "failed"
		if description != refused {
			if i := slices.IndexFunc(h.secrets, isDeployed); i >= 0 {
				h.secrets[i].Labels["status"] = "superseded"
			}
			status = "deployed"
		}
		h.last++
		h.add(h.last, status, fmt.Appendf(nil, `{"manifest": "{apiVersion: v1, kind: ConfigMap, metadata: {name: of-%d}}", "info": {"description": %q},
			"chart": {"metadata": {"version": "1.2.0"}}}`, h.last, description))
		secret := &h.secrets[len(h.secrets)-1]
		secret.Name, secret.UID = "sh.helm.release.v1.harbor.v"+strconv.Itoa(h.last), uuid.NewUUID()
		secret.Labels["owner"], secret.Labels["name"] = "helm", "harbor"
	}
}

// answers returns all that a History is asked for.
func answers(h *History) string {
	var all []any
	for _, ask := range []func() (*Target, error){h.Failed, h.Newest, h.Current} {
		if target, err := ask(); err == nil {
			all = append(all, target.Latest, target.Attempt.Revision, target.Wanted(), target.Dropped)
		} else {
			all = append(all, err)
		}
	}
	renders, _ := h.Renders()
	return kube.JSON([]any{all, renders})
}

func TestNamesFindWhatAListFinds(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	for range 150 {
		h := &helm{maxHistory: []int{0, 1, 2, 3, 5, 10}[random.IntN(6)]}
		var done []string
		for range 1 + random.IntN(14) {
			done = append(done, []string{upgraded, rolledBack, refused, refused, refused}[random.IntN(5)])
		}
		h.store(done...)
		// Flux may be any way behind, and remembers up to five revisions.
		recorded := max(1, h.last-random.IntN(2)*random.IntN(8))
		byName := &Storage{}
		for version := range min(recorded, 1+random.IntN(5)) {
			byName.Known = append(byName.Known, recorded-version)
		}
		if oldest := h.secrets[0].Labels; oldest["status"] == "superseded" {
			// Flux keeps the revision that it would roll back to.
			version, _ := strconv.Atoi(oldest["version"])
			byName.Known = append(byName.Known, min(version, recorded))
		}
		named, err := byName.Read(t.Context(), h, harbor)
		g.Expect(err).NotTo(HaveOccurred())
		listed, err := ReadHistory(t.Context(), h, harbor)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(answers(named)).To(Equal(answers(listed)), "%q under maxHistory %d, of which Flux knows %d", done, h.maxHistory, byName.Known)
	}
}

func TestNamesNeedNoList(t *testing.T) {
	for name, c := range map[string]struct {
		maxHistory  int
		done        []string
		known       []int
		gets, lists int
	}{
		"a failed install":              {5, []string{refused}, []int{1}, 2, 0},
		"a rollback that Flux has lost": {5, []string{upgraded, refused, rolledBack}, []int{1}, 4, 0},
		"a long history":                {0, append(slices.Repeat([]string{upgraded}, 50), refused), []int{51, 50}, 7, 0},
		"retries for ever":              {3, append([]string{upgraded}, slices.Repeat([]string{refused}, 9)...), []int{10, 9, 1}, 5, 0},
		"the deployed one is forgotten": {3, append([]string{upgraded}, slices.Repeat([]string{refused}, 9)...), []int{10, 9}, 4, 1},
		"the newest one is gone":        {5, []string{upgraded}, []int{2, 1}, 1, 1},
		"nothing is known":              {5, []string{upgraded}, nil, 0, 1},
	} {
		g, h, s := NewWithT(t), &helm{maxHistory: c.maxHistory}, &Storage{Known: c.known}
		h.store(c.done...)
		for range 2 {
			g.Expect(s.Read(t.Context(), h, harbor)).Error().NotTo(HaveOccurred())
		}
		g.Expect([]int{h.gets, h.lists}).To(Equal([]int{c.gets, c.lists}), name)
	}
}

func TestRefreshSeesANewRevisionAndANewInstall(t *testing.T) {
	g, h, s := NewWithT(t), &helm{}, &Storage{Known: []int{1}}
	refreshed := func() *record {
		s.Refresh(t.Context(), h)
		history, err := s.Read(t.Context(), h, harbor)
		g.Expect(err).NotTo(HaveOccurred())
		return history.records[0]
	}
	h.store(refused)
	first := refreshed()
	g.Expect(refreshed()).To(BeIdenticalTo(first))
	*h = helm{}
	h.store(refused)
	g.Expect(refreshed().secret.UID).NotTo(Equal(first.secret.UID))
	h.store(upgraded)
	g.Expect(refreshed().version).To(Equal(2))
}
