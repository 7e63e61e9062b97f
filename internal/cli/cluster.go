package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/federation"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// cluster is the cluster that has the HelmReleases, reached with the user's own credentials.
type cluster struct {
	*inspect.Inspector
	plans   *plans.Client
	backups *backup.Client
	// namespace is empty for all namespaces.
	namespace string
	hints
}

func newCluster(inspector *inspect.Inspector, watcher client.WithWatch) *cluster {
	p := &plans.Client{Kube: inspector.Client, Watcher: watcher, Inspector: inspector, Patience: time.Minute}
	return &cluster{Inspector: inspector, plans: p, backups: &backup.Client{Plans: p, Timeout: 5 * time.Second}}
}

// dialer builds the clients, and makes no request.
type dialer func(*rest.Config, access.Settings) (*cluster, error)

func dial(config *rest.Config, settings access.Settings) (*cluster, error) {
	log.SetLogger(logr.Discard())
	config.QPS, config.UserAgent = -1, programName+"-cli/"+buildVersion().Version
	inspector, err := inspect.NewInspector(config, settings)
	if err != nil {
		return nil, err
	}
	unlimited := rest.CopyConfig(config)
	unlimited.Timeout = 0
	watcher, err := client.NewWithWatch(unlimited, client.Options{Scheme: access.Scheme, Mapper: inspector.Client.RESTMapper()})
	return newCluster(inspector, watcher), err
}

// commonFlags are those of every command that talks to a cluster, kubectl's among them.
type commonFlags struct {
	config *genericclioptions.ConfigFlags
	dial   dialer
	output *format
	// Only some commands bind these two.
	allNamespaces, yes bool
}

var shownClusterFlags = map[string]string{
	"namespace":  "the HelmRelease's namespace (default: the context's)",
	"context":    "the kubeconfig context to use",
	"kubeconfig": "the kubeconfig file; kubectl's other flags, such as --as, work too",
}

func (f *commonFlags) bind(cmd *cobra.Command, dial dialer, moreFormats ...format) {
	f.config, f.dial, f.output = genericclioptions.NewConfigFlags(false), dial, bindFormat(cmd, moreFormats...)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.config.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		usage, shown := shownClusterFlags[flag.Name]
		flag.Usage, flag.Hidden = cmp.Or(usage, flag.Usage), !shown
	})
	cmd.Flags().AddFlagSet(flags)
	f.registerCompletions(cmd)
}

func (f *commonFlags) bindAllNamespaces(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look in all namespaces")
}

// connected makes a cobra action out of one that needs the cluster, and adds advice to its refusals.
func (f *commonFlags) connected(settings *access.Settings, action func(*cobra.Command, *cluster, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := f.connect(cmd, *settings)
		if err != nil {
			return err
		}
		return c.advise(action(cmd, c, args))
	}
}

var errNoKubeconfig = errors.New("no cluster to connect to: there is no kubeconfig, or it has no current context. " +
	"Set KUBECONFIG, or pass --kubeconfig or --context")

func (f *commonFlags) connect(cmd *cobra.Command, settings access.Settings) (*cluster, error) {
	loader := f.config.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if err != nil && !clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if err != nil || f.isFallback(loader, config) {
		return nil, errNoKubeconfig
	}
	settings.Federation.Config = federation.Config
	c, err := f.dial(config, settings)
	if err != nil {
		return nil, err
	}
	c.hints = hintsFor(cmd)
	if !f.allNamespaces {
		c.namespace, _, err = loader.Namespace()
	}
	return c, err
}

// isFallback reports whether the address is only client-go's guess, localhost:8080.
func (f *commonFlags) isFallback(loader clientcmd.ClientConfig, config *rest.Config) bool {
	if config.Host != clientcmd.ClusterDefaults.Server || *f.config.APIServer != "" {
		return false
	}
	raw, err := loader.RawConfig()
	if err != nil {
		return true
	}
	name := *f.config.ClusterName
	if current := raw.Contexts[cmp.Or(*f.config.Context, raw.CurrentContext)]; current != nil {
		name = cmp.Or(name, current.Cluster)
	}
	return raw.Clusters[name] == nil || raw.Clusters[name].Server == ""
}
