package controller

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// watch wakes the release whenever one of the objects changes, until its plan ends. Nothing is kept of them.
func (p *pass) watch(c *clients, watches []kube.Ref) {
	if p.memo.watches == nil {
		p.memo.watches = map[kube.Ref]context.CancelFunc{}
	}
	r, key := p.reconciler, p.key
	for _, w := range watches {
		if p.memo.watches[w] != nil {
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
		ctx, cancel := context.WithCancel(r.life)
		p.memo.watches[w] = cancel
		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			stream, err := c.watcher.Resource(resource).Namespace(w.Namespace).Watch(ctx, options)
			if err != nil {
				return
			}
			defer stream.Stop()
			// What is awaited may have happened before the watch began.
			r.wake(key)
			for range stream.ResultChan() {
				r.wake(key)
			}
		}, time.Second)
	}
}
