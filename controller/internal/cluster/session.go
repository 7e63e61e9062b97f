// Package cluster keeps the controller's connection to each release's cluster. No pass waits for a cluster to answer.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/metrics"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/controller/internal/record"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// ErrConnecting ends a pass that has to wait for another cluster. The release is woken when there is news.
var ErrConnecting = errors.New("connecting to the release's cluster")

// Connector is what the sessions of all releases share.
type Connector struct {
	Home     *access.Home
	Concerns *metrics.Concerns
	// Life ends with the controller, and bounds the probes and watches that run between passes.
	Life context.Context
	// Wake asks for a pass ahead of the queue.
	Wake func(client.ObjectKey)

	// logged holds the warnings that have been logged, so that each is logged once.
	logged   sync.Map
	listings listing.Store
}

// Memory is what a release keeps from one pass to the next. Losing it loses nothing.
type Memory struct {
	connection *connection
	watches    map[kube.Ref]context.CancelFunc
	// mask was learnt for Flux's attempt maskFor.
	mask    *mask.Mask
	maskFor string
	// deployed is the revision that was last seen deployed. Flux forgets it while it retries for ever.
	deployed int
}

// Session is one pass's way to its release's cluster.
type Session struct {
	*Memory
	// Identity is nil until the pass has needed helm-controller's flags.
	Identity *access.Identity

	connector *Connector
	settings  access.Settings
	pass      *pass.Pass
	events    *record.Events
	// storage is what newStorage has last returned.
	storage *release.Storage
}

// Session makes no request.
func (c *Connector) Session(p *pass.Pass, settings access.Settings, memory *Memory, events *record.Events) *Session {
	return &Session{Memory: memory, connector: c, settings: settings, pass: p, events: events}
}

// Identify sets the Identity. The flags are read anew for the second look under the hold, and are fixed from then on.
func (s *Session) Identify(ctx context.Context) error {
	var from access.FlagSource
	switch rem := s.pass.Running(); {
	case rem == nil || rem.Status.Run == nil:
	case rem.Status.Run.Stage == v1alpha1.StageHolding:
		from.Fresh = true
	default:
		from.Confirmed = rem.Status.Run
	}
	id, err := s.connector.Home.Identify(ctx, s.settings, s.pass.Release, from)
	if err != nil {
		return err
	}
	s.Identity = id
	for _, warning := range id.Warnings {
		if _, logged := s.connector.logged.LoadOrStore(warning, true); !logged {
			ctrl.LoggerFrom(ctx).Info(warning)
		}
	}
	return nil
}

// FlagsHaveChanged reads helm-controller's flags anew, and reports whether they differ from those of the Identity.
func (s *Session) FlagsHaveChanged(ctx context.Context) (bool, error) {
	now, err := s.connector.Home.Identify(ctx, s.settings, s.pass.Release, access.FlagSource{Fresh: true})
	return err == nil && now.Key() != s.Identity.Key(), err
}

// Settings returns our settings. Once the Identity is set, they include helm-controller's flags.
func (s *Session) Settings() access.Settings {
	if s.Identity == nil {
		return s.settings
	}
	return s.Identity.Settings
}

// Request returns what package remediate needs in order to plan for the release.
func (s *Session) Request(cluster kube.Cluster) remediate.Request {
	request := s.Settings().Request(s.pass.Release, cluster)
	request.Storage = s.newStorage()
	return request
}

// newStorage returns a new read of Helm's storage. While a plan runs, that is a list, and otherwise it goes by name.
func (s *Session) newStorage() *release.Storage {
	s.storage = flux.Storage(s.pass.Release)
	if s.pass.Running() != nil {
		s.storage.Known = nil
	} else if len(s.storage.Known) > 0 {
		s.storage.Known = append(s.storage.Known, s.deployed)
	}
	return s.storage
}

// Share returns the listings that were made on the release's cluster under its identity. It must follow Connect.
func (s *Session) Share() listing.Share {
	return listing.Share{Store: &s.connector.listings, Viewer: s.connection.address}
}

// MayUninstall reports whether a failed upgrade may uninstall a release, which can be another than the session's.
// If helm-controller's flags cannot be read, it may.
func (s *Session) MayUninstall(ctx context.Context, hr *helmv2.HelmRelease) bool {
	if s.settings.Uninstall(hr).AfterUpgrade == "" {
		return false
	}
	id, err := s.connector.Home.Identify(ctx, s.settings, hr, access.FlagSource{})
	return err != nil || id.Uninstall(hr).AfterUpgrade != ""
}

// Connect returns the release's clients, or ErrConnecting.
func (s *Session) Connect(ctx context.Context) (*access.Clients, error) {
	if err := s.Identify(ctx); err != nil {
		return nil, err
	}
	to, err := s.Identity.Address(ctx)
	if err != nil {
		return nil, err
	}
	if s.connection == nil || s.connection.address != to {
		s.StopWatching()
		s.connection = &connection{address: to, clock: s.pass.Clock}
	}
	c := s.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	s.connector.Concerns.Set(s.pass.Key, v1alpha1.ReasonClusterUnreachable, c.err != nil && !access.IsKubeConfigError(c.err))
	switch {
	case !to.IsRemote() && c.clients == nil:
		c.clients, err = s.Identity.Dial(ctx, to, nil)
		return c.clients, err
	case !to.IsRemote() || c.isTrusted():
		return c.clients, nil
	case access.IsKubeConfigError(c.err):
		return nil, c.err
	}

	if wait := s.pass.Until(c.retryAt); wait > 0 {
		s.pass.RequeueAfter(wait)
	} else if !c.probing {
		c.probing = true
		connector, key, id, known := s.connector, s.pass.Key, s.Identity, c.clients
		go func() {
			c.probe(connector.Life, id, known)
			connector.Wake(key)
		}()
	}
	if c.err != nil {
		// The cause leaves out the error, whose ports and timings differ each time.
		warning := event.Warning(v1alpha1.ReasonClusterUnreachable, "The release's cluster does not answer. We keep trying: %s",
			kube.Shorten(c.err.Error(), 300)).For(fmt.Sprint("unreachable/", c.outage))
		if err := s.events.Emit(ctx, s.pass.Release, warning); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "An event could not be written", "reason", warning.Reason)
		}
	}
	return nil, ErrConnecting
}
