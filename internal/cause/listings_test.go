package cause

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// counted returns a scene's cluster, and what takes the kinds that have been listed on it.
func counted(g Gomega, s scene) (client.Client, func() []string) {
	var lists []string
	c := interceptor.NewClient(s.cluster(g).(client.WithWatch), interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			lists = append(lists, fmt.Sprintf("%T", list))
			return c.List(ctx, list, options...)
		},
	})
	return c, func() (taken []string) {
		taken, lists = lists, nil
		return taken
	}
}

const podList, secretList = "*v1.PodList", "*v1.SecretList"

func TestLooksShareTheListingOfALargeNamespace(t *testing.T) {
	var neighbours []string
	for i := range 3 * minShared {
		neighbours = append(neighbours, pod(fmt.Sprint("other-", i), "other", plainSpec, readyPod))
	}
	g, large := NewWithT(t), web(plainSpec, noImage, neighbours...)
	c, takeLists := counted(g, large)
	first := Request{Release: large.release(g), Cluster: c, Share: listing.Share{Store: &listing.Store{}, Viewer: "tenant"}, Now: now}
	own := Look(t.Context(), first)
	g.Expect(own).To(And(HaveField("Borrowed", false), HaveField("Causes", ConsistOf(HaveField("Reason", ImagePull)))))
	takeLists()
	g.Expect(Look(t.Context(), first)).To(And(HaveField("Borrowed", true), HaveField("Causes", own.Causes)))
	g.Expect(takeLists()).To(ConsistOf(secretList))

	kept := listing.Find[namespace](first.Share, "shop", time.Time{}, now)
	for name, edit := range map[string]func(*Request){
		"another identity": func(r *Request) { r.Share.Viewer = "other" },
		"an old listing":   func(r *Request) { r.Now = now.Add(maxLife) },
		"a newer failure":  func(r *Request) { r.Release.Status.Conditions[0].LastTransitionTime.Time = now },
	} {
		next := Request{Release: large.release(g), Cluster: c, Share: listing.Share{Store: &listing.Store{}, Viewer: "tenant"}, Now: now}
		kept.offer(next.Share)
		edit(&next)
		g.Expect(Look(t.Context(), next).Borrowed).To(BeFalse(), name)
		g.Expect(takeLists()).To(ContainElement(podList), name)
	}

	large.forbidden = []string{"PersistentVolumeClaim"}
	for name, s := range map[string]scene{"a small namespace": web(plainSpec, noImage), "a list that has failed": large} {
		request := Request{Release: s.release(g), Cluster: s.cluster(g), Share: listing.Share{Store: &listing.Store{}, Viewer: "tenant"}, Now: now}
		Look(t.Context(), request)
		g.Expect(Look(t.Context(), request).Borrowed).To(BeFalse(), name)
	}
}

func TestLookReadsStorageOnceAndWeighsOnlyARetry(t *testing.T) {
	g := NewWithT(t)
	listsOf := func(s scene) []string {
		c, takeLists := counted(g, s)
		hr := s.release(g)
		Look(t.Context(), Request{Release: hr, Cluster: c, Planning: &remediate.Request{Cluster: kube.Cluster{Client: c, Own: c}, Release: flux.Release(hr)}, Now: now})
		return takeLists()
	}
	// The claims are listed to see whether the object that the upgrade drops owns one.
	passed := scene{deployed: files, chart: "{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}"}
	passed.live = passed.chart
	g.Expect(listsOf(passed)).To(ConsistOf(secretList, "*v1.PersistentVolumeClaimList"))
	retrying := passed
	retrying.live = ""
	retrying.conditions = `{type: Released, status: "False", reason: UpgradeFailed, message: ` + timedOut + "}"
	g.Expect(listsOf(retrying)).To(ConsistOf(secretList), "Flux still retries, and the fault lasts")
}
