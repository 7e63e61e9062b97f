package plans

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
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// Update is a Remediation's new state, or the reason why there is none. Both are nil when the connection is back.
type Update struct {
	Release     client.ObjectKey
	Remediation *v1alpha1.Remediation
	Err         error
}

// ErrDeleted says that the Remediation which was being watched is gone.
var ErrDeleted = errors.New("the Remediation was deleted")

// EndsWatch reports whether the update has an error that trying again will not cure.
func (u Update) EndsWatch() bool {
	return errors.Is(u.Err, ErrDeleted) || apierrors.IsForbidden(u.Err) || apierrors.IsUnauthorized(u.Err) || apierrors.IsNotFound(u.Err)
}

// Watch sends a Remediation's states until ctx ends. It outlasts restarts of the API server, since a copy may take hours.
func (c *Client) Watch(ctx context.Context, rem *v1alpha1.Remediation, updates chan<- Update) {
	send := func(state *v1alpha1.Remediation, err error) {
		select {
		case updates <- Update{ReleaseOf(rem), state, err}:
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
			err := c.Kube.List(ctx, list, only(options)...)
			if err == nil && !slices.ContainsFunc(list.Items, func(found v1alpha1.Remediation) bool { return found.UID == rem.UID }) {
				err = ErrDeleted
			}
			send(nil, err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			watcher, err := c.Watcher.Watch(ctx, &v1alpha1.RemediationList{}, only(options)...)
			send(nil, err)
			return watcher, err
		},
	}
	_, _ = watchtools.UntilWithSync(logr.NewContext(ctx, logr.Discard()), listFirst{source}, rem, nil, func(event watch.Event) (bool, error) {
		send(event.Object.(*v1alpha1.Remediation), nil)
		if event.Type == watch.Deleted {
			send(nil, ErrDeleted)
		}
		return false, nil
	})
}

// AwaitSuccessor returns a release once another plan has replaced a Superseded one. It returns nil if none is to be expected.
func (c *Client) AwaitSuccessor(ctx context.Context, old *v1alpha1.Remediation) (found *Subject) {
	// The wait is short, since the user loses only a hint when it ends too early.
	_ = c.Await(ctx, ReleaseOf(old), c.Patience/4, func(of *Subject) (bool, error) {
		if next := of.Current(); of.IsOpen(next) && next.UID != old.UID && next.Status.Phase != "" && !next.Status.Phase.Finished() {
			found = of
		}
		return found != nil || of.Release == nil || !of.IsFailing() && policy.RestoreRequest(of.Release) == "", nil
	})
	return found
}

// listFirst makes the informer begin with a list, which reveals a Remediation that is gone already.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }
