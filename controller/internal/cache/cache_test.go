package cache

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestCacheIsWholeAfterAPageExpires(t *testing.T) {
	const releases = 2*PageSize + 1
	expired := false
	informer := newInformer(&toolscache.ListWatch{
		ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if options.Continue != "" && !expired {
				expired = true
				return nil, apierrors.NewResourceExpired("too old")
			}
			page := &helmv2.HelmReleaseList{}
			next, _ := strconv.Atoi(options.Continue)
			for ; next < releases && len(page.Items) < int(options.Limit); next++ {
				page.Items = append(page.Items, helmv2.HelmRelease{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(next)}, Spec: helmv2.HelmReleaseSpec{ReleaseName: "not read"},
				})
			}
			if next < releases {
				page.Continue = fmt.Sprint(next)
			}
			return page, nil
		},
		WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				return nil, apierrors.NewBadRequest("this server cannot stream a list")
			}
			return watch.NewFake(), nil
		},
	}, &helmv2.HelmRelease{}, 0, nil)
	go informer.RunWithContext(t.Context())
	g := NewWithT(t)
	g.Eventually(informer.HasSynced, "1m").Should(BeTrue())
	g.Expect(informer.GetStore().List()).To(And(HaveLen(releases), HaveEach(HaveField("Spec", helmv2.HelmReleaseSpec{}))))
}
