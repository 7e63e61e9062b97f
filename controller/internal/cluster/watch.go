package cluster

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// StopWatching ends all watches.
func (m *Memory) StopWatching() {
	for _, cancel := range m.watches {
		cancel()
	}
	m.watches = nil
}

// Watch wakes the release whenever one of the objects changes, until StopWatching. The objects are not cached.
func (s *Session) Watch(c *access.Clients, watches []kube.Ref) {
	if s.watches == nil {
		s.watches = map[kube.Ref]context.CancelFunc{}
	}
	wake, key := s.connector.Wake, s.pass.Key
	for _, w := range watches {
		if s.watches[w] != nil {
			continue
		}
		resource, err := w.Resource(c.Client.RESTMapper())
		if err != nil {
			// A waiting step is also looked at on a timer.
			continue
		}
		// Asking for the newest version would fail on servers whose cache cannot tell that it is current.
		options := metav1.ListOptions{ResourceVersion: "0"}
		if w.Name != "" {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, w.Name).String()
		}
		ctx, cancel := context.WithCancel(s.connector.Life)
		s.watches[w] = cancel
		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			stream, err := c.Watcher.Resource(resource).Namespace(w.Namespace).Watch(ctx, options)
			if err != nil {
				return
			}
			defer stream.Stop()
			// What is awaited may have happened before the watch began.
			wake(key)
			for range stream.ResultChan() {
				wake(key)
			}
		}, time.Second)
	}
}
