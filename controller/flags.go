package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// followed is an identity for one release, with helm-controller's flags wherever ours are not given.
type followed struct {
	identity
	// values are the flags that matter to the release, whether ours or helm-controller's.
	values map[string]string
	// doubt is set if one of them cannot be told. Nothing may then be done for the release.
	doubt    error
	warnings []string
}

// follower is one of our flags that follows one of helm-controller's.
type follower struct {
	ours   string
	theirs flags.Name
	// matters spares a release the requests, the warning and the doubt of a flag that cannot affect it.
	matters bool
	// One of these is the setting.
	account *string
	on      *bool
}

// followers leaves out --insecure-kubeconfig-exec, which would run a tenant's command with our token, or on a person's machine.
func (f *followed) followers(hr *helmv2.HelmRelease) []follower {
	remote := hr.Spec.KubeConfig
	return []follower{
		{ours: "default-service-account", theirs: flags.DefaultServiceAccount, account: &f.DefaultServiceAccount,
			matters: hr.Spec.ServiceAccountName == ""},
		{ours: "default-kubeconfig-service-account", theirs: flags.DefaultKubeConfigServiceAccount, account: &f.Federation.DefaultServiceAccount,
			matters: remote != nil && remote.ConfigMapRef != nil},
		// helm-controller sends the same credentials the same way. A person's machine is on another network.
		{ours: "insecure-kubeconfig-tls", theirs: flags.InsecureKubeConfigTLS, on: &f.KubeConfig.InsecureTLS,
			matters: remote != nil && remote.SecretRef != nil && !f.commandLine},
		{ours: retriesByDefaultFlag, theirs: flags.DefaultToRetryOnFailure, on: &f.RetriesByDefault,
			matters: flux.Uninstall(hr, false) != flux.Uninstall(hr, true)},
	}
}

const retriesByDefaultFlag = "default-to-retry-on-failure"

func (f follower) get() string {
	switch {
	case f.account != nil:
		return *f.account
	case *f.on:
		return flags.On
	}
	return ""
}

func (f follower) set(value string) {
	if f.account != nil {
		*f.account = value
	} else {
		*f.on = value == flags.On
	}
}

// following settles the flags for a release. With a run that has been confirmed, they are those that it was confirmed under.
func (id identity) following(ctx context.Context, hr *helmv2.HelmRelease, run *v1alpha1.Run, fresh bool) (*followed, error) {
	f := &followed{identity: id, values: map[string]string{}}
	confirmed := run != nil && run.Stage != v1alpha1.StageHolding
	if confirmed && run.Flags == nil {
		// An earlier version has begun it, with our flags alone.
		return f, nil
	}
	read := sync.OnceValues(func() (flags.Set, error) {
		set, err := id.finder.For(ctx, hr, fresh)
		if set.Warning != "" {
			f.warnings = append(f.warnings, set.Warning)
		}
		return set, err
	})
	for _, flag := range f.followers(hr) {
		if !flag.matters {
			continue
		}
		value, settled := flag.get(), flag.get() != "" || id.isGiven(flag.ours)
		if !settled && confirmed {
			value, settled = run.Flags[flag.ours]
		}
		if !settled {
			set, err := read()
			if err != nil {
				return nil, err
			}
			if value, err = set.Value(flag.theirs); err != nil && f.doubt == nil {
				f.doubt = fmt.Errorf("%w. Mend that, or give helm-remediator its own --%s", err, flag.ours)
			}
		}
		flag.set(value)
		f.values[flag.ours] = value
	}
	if f.KubeConfig.InsecureTLS && !id.KubeConfig.InsecureTLS {
		f.warnings = append(f.warnings, "helm-controller has --insecure-kubeconfig-tls, so we too let a kubeconfig turn off the check of its cluster's certificate. "+
			"To refuse that, give helm-remediator --insecure-kubeconfig-tls=false.")
	}
	return f, nil
}

// orLookAsSelf lets one who changes nothing do without helm-controller's default account, if they may not impersonate it.
// The accounts for diagnosis and for CI may not, since no policy would hold them to dry runs.
func (f *followed) orLookAsSelf(ctx context.Context, hr *helmv2.HelmRelease, own Settings) error {
	if !f.DiagnoseOnly && !f.commandLine || f.DefaultServiceAccount == own.DefaultServiceAccount || hr.Spec.KubeConfig != nil {
		return nil
	}
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: "impersonate", Resource: "serviceaccounts", Namespace: hr.Namespace, Name: f.DefaultServiceAccount,
	}
	if err := f.client.Create(ctx, review); err != nil {
		return fmt.Errorf("checking permissions: %w", err)
	}
	if !review.Status.Allowed {
		f.warnings = append(f.warnings, fmt.Sprintf("helm-controller acts as the service account %s, which this account may not impersonate. "+
			"The release was looked at with this account's own rights, so a repair may still be Blocked for lack of that one's.", f.DefaultServiceAccount))
		f.DefaultServiceAccount = ""
	}
	return nil
}

// warnIn adds the warnings to a plan, if there is one.
func (f *followed) warnIn(plan *remediate.Plan) *remediate.Plan {
	if plan != nil {
		plan.Summary.Warnings = append(plan.Summary.Warnings, f.warnings...)
	}
	return plan
}

// isDoubt reports whether an error is a followed's doubt.
func isDoubt(err error) bool { return errors.As(err, new(flags.DoubtError)) }

// planInDoubt is the Blocked plan of a release for which it is not known as whom to look.
func planInDoubt(hr *helmv2.HelmRelease, restore string, doubt error) *remediate.Plan {
	return &remediate.Plan{Summary: v1alpha1.Plan{
		PlanID: remediate.NewID("helm-controller's flags", restore, string(hr.UID)), Restore: kube.Shorten(restore, 320), Problems: []string{doubt.Error()},
	}}
}

// followFlags settles the flags for this pass's release. They are read anew for the second look under the hold.
func (p *pass) followFlags(ctx context.Context) error {
	var run *v1alpha1.Run
	if rem := p.Running(); rem != nil {
		run = rem.Status.Run
	}
	f, err := p.identity.following(ctx, p.Release, run, run != nil && run.Stage == v1alpha1.StageHolding)
	if err == nil {
		p.followed = f
		p.logOnce(ctx, f.warnings)
	}
	return err
}

func (r *reconciler) logOnce(ctx context.Context, warnings []string) {
	for _, warning := range warnings {
		if _, logged := r.logged.LoadOrStore(warning, true); !logged {
			ctrl.LoggerFrom(ctx).Info(warning)
		}
	}
}

// key changes when the flags would give another plan.
func (f *followed) key() string { return fmt.Sprint(f.values, f.doubt, f.warnings) }

// flagsHaveChanged reads the flags anew, and reports whether the plan was made under others.
func (p *pass) flagsHaveChanged(ctx context.Context) (bool, error) {
	now, err := p.identity.following(ctx, p.Release, nil, true)
	return err == nil && now.key() != p.followed.key(), err
}

// settings are ours, with helm-controller's flags once this pass has followed them.
func (p *pass) settings() Settings {
	settings := p.Settings
	if f := p.followed; f != nil {
		settings.RetriesByDefault = f.RetriesByDefault
	}
	return settings
}

func (p *pass) requestFor(hr *helmv2.HelmRelease, cluster kube.Cluster) remediate.Request {
	return p.settings().requestFor(hr, cluster)
}

func (p *pass) uninstall(hr *helmv2.HelmRelease) remediate.Uninstall {
	return p.settings().uninstall(hr)
}

// mayUninstall reports whether a failed upgrade may uninstall a release, which can be another than this pass's.
// What cannot be read is taken at its worst.
func (r *reconciler) mayUninstall(ctx context.Context, hr *helmv2.HelmRelease) bool {
	if r.uninstall(hr).AfterUpgrade == "" {
		return false
	}
	f, err := r.identity.following(ctx, hr, nil, false)
	return err != nil || f.uninstall(hr).AfterUpgrade != ""
}
