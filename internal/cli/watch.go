package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// news is a Remediation's new state, or the reason why there is none.
type news struct {
	rem *v1alpha1.Remediation
	err error
}

var errDeleted = errors.New("the Remediation was deleted")

// watch sends a Remediation's states until ctx ends. It outlasts restarts of the API server, since a copy may take hours.
func (c *cluster) watch(ctx context.Context, rem *v1alpha1.Remediation) <-chan news {
	updates := make(chan news)
	send := func(n news) {
		select {
		case updates <- n:
		case <-ctx.Done():
		}
	}
	only := func(options metav1.ListOptions) []client.ListOption {
		return []client.ListOption{&client.ListOptions{Raw: &options, Namespace: rem.Namespace}, client.MatchingFields{"metadata.name": rem.Name}}
	}
	// The informer tries again by itself, and would only log why.
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// A cached state may be older than the one that we have shown.
			list := &v1alpha1.RemediationList{}
			options.ResourceVersion = ""
			err := c.Client.List(ctx, list, only(options)...)
			if err == nil && !slices.ContainsFunc(list.Items, func(found v1alpha1.Remediation) bool { return found.UID == rem.UID }) {
				err = errDeleted
			}
			send(news{err: err})
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			watcher, err := c.watcher.Watch(ctx, &v1alpha1.RemediationList{}, only(options)...)
			send(news{err: err})
			return watcher, err
		},
	}
	go func() {
		_, _ = watchtools.UntilWithSync(logr.NewContext(ctx, logr.Discard()), listFirst{source}, rem, nil, func(event watch.Event) (bool, error) {
			if send(news{rem: event.Object.(*v1alpha1.Remediation)}); event.Type == watch.Deleted {
				send(news{err: errDeleted})
			}
			return false, nil
		})
	}()
	return updates
}

// listFirst has the informer begin with a list, which shows a Remediation that is gone already.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// endsWatch tells the errors that trying again will not cure.
func endsWatch(err error) bool {
	return errors.Is(err, errDeleted) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)
}
