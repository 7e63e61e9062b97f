package controller

import (
	"time"

	fluxcontroller "github.com/fluxcd/pkg/runtime/controller"
	"github.com/fluxcd/pkg/runtime/leaderelection"
	"github.com/fluxcd/pkg/runtime/pprof"
	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/cache"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// Options are the controller's settings.
type Options struct {
	access.Settings
	MetricsAddr, HealthAddr, EventsAddr string
	// Pprof serves profiles beside the metrics.
	Pprof bool
	// Paused lets running plans finish, and starts no other.
	Paused bool
	// Version is the program's.
	Version string
	// Namespace is where the controller runs.
	Namespace      string
	Watch          fluxcontroller.WatchOptions
	LeaderElection leaderelection.Options
	Concurrent     int
	// ConcurrentMigrations bounds the plans that move data at one time.
	ConcurrentMigrations int
	Limits               step.Limits
	// Retention is how long a finished Remediation is kept.
	Retention time.Duration
	Logger    logr.Logger
	// Clock is the real one unless it is set.
	Clock clock.PassiveClock
}

// electionID names the Lease of the leader. Each shard has its own.
func (o Options) electionID() string {
	id := v1alpha1.Component + "-leader-election"
	if o.Watch.LabelSelector != "" {
		return leaderelection.GenerateID(id, o.Watch.LabelSelector)
	}
	return id
}

// installation returns what this controller writes into its plans.
func (o Options) installation() v1alpha1.Installation {
	own := v1alpha1.Installation{Namespace: o.Namespace, Selector: o.Watch.LabelSelector, DiagnoseOnly: o.DiagnoseOnly}
	if o.LeaderElection.Enable {
		own.Lease = o.electionID()
	}
	return own
}

// watched returns the one namespace that the controller serves, or "" for all.
func (o Options) watched() string {
	if o.Watch.AllNamespaces {
		return ""
	}
	return o.Namespace
}

func (o Options) manager(selector labels.Selector) ctrl.Options {
	options := ctrl.Options{
		Scheme: access.Scheme, Cache: cache.Options(selector, o.watched()), Logger: o.Logger, HealthProbeBindAddress: o.HealthAddr,
		Metrics:        metricsserver.Options{BindAddress: o.MetricsAddr},
		LeaderElection: o.LeaderElection.Enable, LeaderElectionID: o.electionID(), LeaderElectionNamespace: o.Namespace,
		LeaderElectionReleaseOnCancel: o.LeaderElection.ReleaseOnCancel, LeaseDuration: &o.LeaderElection.LeaseDuration,
		RenewDeadline: &o.LeaderElection.RenewDeadline, RetryPeriod: &o.LeaderElection.RetryPeriod,
	}
	if o.Pprof {
		options.Metrics.ExtraHandlers = pprof.GetHandlers()
	}
	return options
}
