package access

import (
	"context"
	"errors"
	"fmt"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Home is the connection, under our own credentials, to the cluster that has the HelmReleases.
type Home struct {
	Client client.Client
	config *rest.Config
	finder *flags.Finder
	// commandLine is set where the credentials belong to a person or a CI job.
	commandLine bool
}

// NewHome returns the controller's Home. It makes no request, and mapper may be nil.
func NewHome(config *rest.Config, mapper apimeta.RESTMapper, clock clock.PassiveClock) (*Home, error) {
	c, err := newClient(config, mapper)
	return &Home{Client: c, config: config, finder: flags.NewFinder(c, clock)}, err
}

// NewCommandLineHome returns a Home for the credentials of a person or a CI job.
func NewCommandLineHome(config *rest.Config) (*Home, error) {
	home, err := NewHome(config, nil, clock.RealClock{})
	home.commandLine = true
	return home, err
}

// Identity says where, and as whom, helm-controller acts for one release.
type Identity struct {
	// Settings holds our flags, with helm-controller's values for those that are not given.
	Settings
	// Flags holds the values of the inherited flags that can affect the release.
	Flags map[string]string
	// Warnings belong in each plan that is made under this identity.
	Warnings []string
	// FellBack says that the release is read with the caller's own credentials, in place of helm-controller's.
	FellBack bool

	home    *Home
	release *helmv2.HelmRelease
	// ownAccount is the value of our own --default-service-account, before any is inherited.
	ownAccount string
	// flagErr is set if one of helm-controller's flags cannot be determined. Nothing may then be done for the release.
	flagErr error
}

// FlagSource says where Identify takes helm-controller's flags from. By default, it uses a short-lived cache.
type FlagSource struct {
	// Fresh makes Identify read the flags again.
	Fresh bool
	// Confirmed is a running plan's record. If it is set, the flags that were stored at its confirmation are used.
	Confirmed *v1alpha1.Run
}

// Identify works out the identity for a release.
func (h *Home) Identify(ctx context.Context, settings Settings, hr *helmv2.HelmRelease, from FlagSource) (*Identity, error) {
	id := &Identity{Settings: settings, Flags: map[string]string{}, home: h, release: hr, ownAccount: settings.DefaultServiceAccount}
	if from.Confirmed != nil && from.Confirmed.Flags == nil {
		// An earlier version began this run, and that version inherited none of helm-controller's flags.
		return id, nil
	}
	read := sync.OnceValues(func() (flags.Set, error) {
		set, err := h.finder.For(ctx, hr, from.Fresh)
		if set.Warning != "" {
			id.Warnings = append(id.Warnings, set.Warning)
		}
		return set, err
	})
	for _, flag := range id.inheritedFlags() {
		if !flag.relevant {
			continue
		}
		value, settled := flag.get(), flag.get() != "" || settings.isGiven(flag.ours)
		if !settled && from.Confirmed != nil {
			value, settled = from.Confirmed.Flags[flag.ours]
		}
		if !settled {
			set, err := read()
			if err != nil {
				return nil, err
			}
			if value, err = set.Value(flag.theirs); err != nil && id.flagErr == nil {
				id.flagErr = fmt.Errorf("%w. Mend that, or give helm-remediator its own --%s", err, flag.ours)
			}
		}
		flag.set(value)
		id.Flags[flag.ours] = value
	}
	if id.KubeConfig.InsecureTLS && !settings.KubeConfig.InsecureTLS {
		id.Warnings = append(id.Warnings, "helm-controller has --insecure-kubeconfig-tls, so we too let a kubeconfig turn off the check of its cluster's certificate. "+
			"To refuse that, give helm-remediator --insecure-kubeconfig-tls=false.")
	}
	return id, nil
}

// Key changes whenever the flags would give another plan.
func (id *Identity) Key() string { return fmt.Sprint(id.Flags, id.flagErr, id.Warnings) }

// ActsAsFlux reports whether our requests have the very identity of helm-controller's, and not each controller's own.
func (id *Identity) ActsAsFlux() bool { return id.actsAsFlux(id.release) }

// ControllerFlags returns all the flags of the helm-controller that serves the release.
func (id *Identity) ControllerFlags(ctx context.Context) (flags.Set, error) {
	return id.home.finder.For(ctx, id.release, false)
}

// fallBackToOwnRights makes a read-only caller use its own rights if it may not impersonate helm-controller's default
// service account. The accounts for --diagnose-only and for CI lack that right, because nothing would limit the
// impersonated account to dry runs.
func (id *Identity) fallBackToOwnRights(ctx context.Context) error {
	if !id.DiagnoseOnly && !id.home.commandLine || id.DefaultServiceAccount == id.ownAccount || id.release.Spec.KubeConfig != nil {
		return nil
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: "impersonate", Resource: "serviceaccounts", Namespace: id.release.Namespace, Name: id.DefaultServiceAccount,
	}
	if err := id.home.Client.Create(ctx, review); err != nil {
		return fmt.Errorf("checking permissions: %w", err)
	}
	if !review.Status.Allowed {
		id.Warnings = append(id.Warnings, fmt.Sprintf("helm-controller acts as the service account %s, which this account may not impersonate. "+
			"The release was looked at with this account's own rights, so a repair may still be Blocked for lack of that one's.", id.DefaultServiceAccount))
		id.DefaultServiceAccount, id.FellBack = "", true
	}
	return nil
}

// IsInDoubt reports whether an error says that helm-controller's flags cannot be determined.
func IsInDoubt(err error) bool { return errors.As(err, new(flags.DoubtError)) }

// PlanInDoubt returns the Blocked plan for a release whose helm-controller flags cannot be determined.
func PlanInDoubt(hr *helmv2.HelmRelease, goal policy.Goal, flagErr error) *remediate.Plan {
	plan := goal.EmptyPlan()
	plan.PlanID, plan.Problems = remediate.NewID("helm-controller's flags", plan.Restore, string(hr.UID)), []string{flagErr.Error()}
	return &remediate.Plan{Summary: plan}
}
