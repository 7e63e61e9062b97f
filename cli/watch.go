package cli

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// news is a Remediation's new state, or the reason why there is none.
type news struct {
	rem *v1alpha1.Remediation
	err error
}

var errDeleted = errors.New("the Remediation was deleted")

// reconnectAfter spaces the watches out, should each end at once.
const reconnectAfter = time.Second

// watch sends a Remediation's states until ctx ends. It outlasts restarts of the API server, since a copy may take hours.
func (c *cluster) watch(ctx context.Context, rem *v1alpha1.Remediation) <-chan news {
	updates := make(chan news)
	send := func(n news) {
		select {
		case updates <- n:
		case <-ctx.Done():
		}
	}
	go func() {
		for ctx.Err() == nil {
			pause := time.After(reconnectAfter)
			if err := c.watchOnce(ctx, rem, send); err != nil && ctx.Err() == nil {
				send(news{err: err})
			}
			select {
			case <-pause:
			case <-ctx.Done():
			}
		}
	}()
	return updates
}

// watchOnce starts from a list, since the version of an object that has waited for long is too old to watch from.
func (c *cluster) watchOnce(ctx context.Context, rem *v1alpha1.Remediation, send func(news)) error {
	var list v1alpha1.RemediationList
	namespace, name := client.InNamespace(rem.Namespace), client.MatchingFields{"metadata.name": rem.Name}
	if err := c.Client.List(ctx, &list, namespace, name); err != nil {
		return err
	}
	if len(list.Items) == 0 || list.Items[0].UID != rem.UID {
		return errDeleted
	}
	send(news{rem: &list.Items[0]})
	from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
	watcher, err := c.watcher.Watch(ctx, &v1alpha1.RemediationList{}, from, namespace, name)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		changed, ok := event.Object.(*v1alpha1.Remediation)
		if !ok {
			return nil
		}
		send(news{rem: changed})
		if event.Type == watch.Deleted {
			return errDeleted
		}
	}
	return nil
}

// endsWatch tells the errors that trying again will not cure.
func endsWatch(err error) bool {
	return errors.Is(err, errDeleted) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err)
}
