package access

import (
	"cmp"
	"context"
	"errors"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	fluxclient "github.com/fluxcd/pkg/runtime/client"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Scheme knows every type that the controller reads.
var Scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, helmv2.AddToScheme, kustomizev1.AddToScheme, sourcev1.AddToScheme,
		snapshotv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}()

// Clients reach one release's cluster.
type Clients struct {
	kube.Cluster
	Watcher metadata.Interface
	raw     rest.Interface
	// Config has the same identity as the Client.
	Config *rest.Config
}

// Ping fails if the cluster does not answer.
func (c *Clients) Ping(ctx context.Context) error { return c.raw.Get().AbsPath("/api").Do(ctx).Error() }

// Dial builds the clients for an address. For a remote cluster it makes a request, and may block.
func (id *Identity) Dial(ctx context.Context, to Address, wrap transport.WrapperFunc) (*Clients, error) {
	own, c := id.home.config, &Clients{Cluster: kube.Cluster{Own: id.home.Client}}
	if to.IsRemote() {
		var err error
		if own, err = id.remoteConfig(ctx, to); err != nil {
			return nil, err
		}
		own.UserAgent, own.QPS = v1alpha1.Component, -1
		own.Wrap(wrap)
		if c.Own, err = newClient(own, nil); err != nil {
			return nil, KubeConfigError{err}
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
		// Our admission policy does not apply on another cluster or to another account, so the clients themselves refuse to write.
		c.Client, c.Own = client.NewDryRunClient(c.Client), client.NewDryRunClient(c.Own)
	}
	c.Config = rest.CopyConfig(acting)
	acting.Timeout = 0
	if c.Watcher, err = metadata.NewForConfig(acting); err != nil {
		return nil, err
	}
	return c, nil
}

func (id *Identity) remoteConfig(ctx context.Context, to Address) (*rest.Config, error) {
	if to.federationJSON != "" {
		return id.Federation.restConfig(ctx, id.home.Client, to.federationJSON)
	}
	parsed, err := fluxclient.KubeConfigFromBytes([]byte(to.kubeconfig))
	if err != nil {
		// The parser's error is dropped, because it may quote credentials.
		return nil, KubeConfigError{errors.New("the kubeconfig is malformed, or refers to files")}
	}
	options := id.KubeConfig
	options.InsecureTLS = to.insecureTLS
	if parsed.ExecProvider != nil && !options.InsecureExecProvider && parsed.BearerToken == "" && parsed.Username == "" && len(parsed.CertData) == 0 {
		return nil, KubeConfigError{errors.New("the kubeconfig gets its credentials by running a program. " +
			"That needs helm-remediator's own --insecure-kubeconfig-exec, whatever helm-controller has")}
	}
	return fluxclient.KubeConfig(ctx, parsed, options), nil
}

// requestTimeout is longer than any admission webhook may take.
const requestTimeout = 35 * time.Second

func newClient(config *rest.Config, mapper meta.RESTMapper) (client.Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	// The API server's warnings are dropped, because they are about the chart's objects and Helm has shown them already.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return client.New(config, client.Options{Scheme: Scheme, Mapper: mapper, FieldOwner: v1alpha1.Component})
}
