package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxclient "github.com/fluxcd/pkg/runtime/client"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/policy"
	"github.com/helm-remediator/helm-remediator/internal/terms"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// Settings are what planning depends on, in the controller and on the command line.
type Settings struct {
	// Given reports whether one of our flags was given. One that was not, and is unset, follows helm-controller's. It may be nil.
	Given                 func(flag string) bool
	DefaultServiceAccount string
	KubeConfig            fluxclient.KubeConfigOptions
	Mover                 mover.Settings
	Drivers               terms.Drivers
	Federation            Federation
	// RetriesByDefault is helm-controller's gate DefaultToRetryOnFailure.
	RetriesByDefault bool
	// RecreateKinds are the custom kinds that may be recreated.
	RecreateKinds []schema.GroupKind
	// Permitted are the remedies that may run at all. Nil stands for every one.
	Permitted []v1alpha1.Remedy
	// DiagnoseOnly has nothing written but Remediations and events.
	DiagnoseOnly bool
	// Pins has an Inspector look for the other way out too.
	Pins bool
}

func (s Settings) requestFor(hr *helmv2.HelmRelease, cluster kube.Cluster) remediate.Request {
	return remediate.Request{
		Cluster: cluster, Owner: flux.Owner(hr), Release: flux.Release(hr), Mover: s.Mover, Drivers: s.Drivers, Terms: policy.TermsOf(hr),
		MigrateClaims: policy.MigratesClaims(hr), Uninstall: s.uninstall(hr), RetriesOnResume: flux.RetriesOnResume(hr),
		RecreateKinds: s.RecreateKinds, Drift: flux.IsDrifted(hr), Pins: s.Pins, Permitted: s.Permitted, OtherIdentity: s.DiagnoseOnly,
	}
}

func (s Settings) uninstall(hr *helmv2.HelmRelease) remediate.Uninstall {
	return flux.Uninstall(hr, s.RetriesByDefault || !s.isGiven(retriesByDefaultFlag) && flux.ShowsRetriesByDefault(hr))
}

func (s Settings) isGiven(flag string) bool { return s.Given != nil && s.Given(flag) }

// identity works out where, and as whom, helm-controller acts for a release.
type identity struct {
	Settings
	// home and client are our own, on the cluster that has the HelmReleases.
	home   *rest.Config
	client client.Client
	finder *flags.Finder
	// commandLine is set where the credentials are a person's, or a CI job's.
	commandLine bool
}

func newIdentity(settings Settings, home *rest.Config, c client.Client, clock clock.PassiveClock) identity {
	return identity{Settings: settings, home: home, client: c, finder: flags.NewFinder(c, clock)}
}

// unusableKubeConfig is a spec.kubeConfig that we cannot follow.
type unusableKubeConfig struct{ error }

// address is what a connection is made from.
type address struct {
	// user is the account to impersonate, if any.
	user string
	// At most one of these is set, for another cluster. federated is a ConfigMap, as JSON.
	kubeconfig, federated string
	// insecureTLS lets the kubeconfig turn off the check of its cluster's certificate.
	insecureTLS bool
}

func (a address) isRemote() bool { return a.kubeconfig != "" || a.federated != "" }

func (f *followed) addressOf(ctx context.Context, hr *helmv2.HelmRelease) (address, error) {
	var to address
	if f.doubt != nil {
		return to, f.doubt
	}
	if account := cmp.Or(hr.Spec.ServiceAccountName, f.DefaultServiceAccount); account != "" {
		to.user = "system:serviceaccount:" + hr.Namespace + ":" + account
	}
	if hr.Spec.KubeConfig == nil {
		return to, nil
	}
	ref := hr.Spec.KubeConfig.SecretRef
	if source := hr.Spec.KubeConfig.ConfigMapRef; (ref == nil) == (source == nil) {
		return to, unusableKubeConfig{errors.New("spec.kubeConfig must have one of secretRef and configMapRef")}
	} else if source != nil {
		var err error
		to.federated, err = f.Federation.read(ctx, f.client, hr.Namespace, source.Name)
		return to, err
	}
	var secret corev1.Secret
	found, err := kube.Find(ctx, f.client, hr.Namespace, ref.Name, &secret)
	if err != nil {
		return to, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	to.insecureTLS = f.KubeConfig.InsecureTLS
	to.kubeconfig = cmp.Or(string(secret.Data["value"]), string(secret.Data["value.yaml"]))
	if ref.Key != "" {
		to.kubeconfig = string(secret.Data[ref.Key])
	}
	if !found || to.kubeconfig == "" {
		return to, unusableKubeConfig{fmt.Errorf("there is no Secret %s with a kubeconfig under the key %s", ref.Name, cmp.Or(ref.Key, "value"))}
	}
	return to, nil
}

// clients are a release's way to its cluster.
type clients struct {
	kube.Cluster
	watcher metadata.Interface
	raw     rest.Interface
	config  *rest.Config
}

// dial builds the clients. For another cluster it makes a request, and may block.
func (id identity) dial(ctx context.Context, to address, wrap transport.WrapperFunc) (*clients, error) {
	own, c := id.home, &clients{Cluster: kube.Cluster{Own: id.client}}
	if to.isRemote() {
		var err error
		if own, err = id.remote(ctx, to); err != nil {
			return nil, err
		}
		own.UserAgent, own.QPS = v1alpha1.Component, -1
		own.Wrap(wrap)
		if c.Own, err = newClient(own, nil); err != nil {
			return nil, unusableKubeConfig{err}
		}
	}
	acting := rest.CopyConfig(own)
	if to.user != "" {
		acting.Impersonate = rest.ImpersonationConfig{UserName: to.user}
	}
	core, err := corev1client.NewForConfig(acting)
	if err != nil {
		return nil, err
	}
	c.Pods, c.raw, c.Attach = core, core.RESTClient(), kube.AttachWith(acting, core)
	if c.Client, err = newClient(acting, c.Own.RESTMapper()); err != nil {
		return nil, err
	}
	if id.DiagnoseOnly {
		// On another cluster, and as another account, no admission policy of ours holds us to that.
		c.Client, c.Own = client.NewDryRunClient(c.Client), client.NewDryRunClient(c.Own)
	}
	c.config = rest.CopyConfig(acting)
	acting.Timeout = 0
	if c.watcher, err = metadata.NewForConfig(acting); err != nil {
		return nil, err
	}
	return c, nil
}

func (id identity) remote(ctx context.Context, to address) (*rest.Config, error) {
	if to.federated != "" {
		return id.Federation.config(ctx, id.client, to.federated)
	}
	parsed, err := fluxclient.KubeConfigFromBytes([]byte(to.kubeconfig))
	if err != nil {
		// The parser's own words may quote credentials.
		return nil, unusableKubeConfig{errors.New("the kubeconfig is malformed, or refers to files")}
	}
	options := id.KubeConfig
	options.InsecureTLS = to.insecureTLS
	if parsed.ExecProvider != nil && !options.InsecureExecProvider && parsed.BearerToken == "" && parsed.Username == "" && len(parsed.CertData) == 0 {
		return nil, unusableKubeConfig{errors.New("the kubeconfig gets its credentials by running a program. " +
			"That needs helm-remediator's own --insecure-kubeconfig-exec, whatever helm-controller has")}
	}
	return fluxclient.KubeConfig(ctx, parsed, options), nil
}

// requestTimeout is longer than any admission webhook may take.
const requestTimeout = 35 * time.Second

func newClient(config *rest.Config, mapper meta.RESTMapper) (client.Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	// Warnings are about the chart's objects, and Helm has shown them.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return client.New(config, client.Options{Scheme: Scheme, Mapper: mapper, FieldOwner: v1alpha1.Component})
}
