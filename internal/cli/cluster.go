package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/federation"
)

// cluster is the cluster that has the HelmReleases, reached with the user's own credentials.
type cluster struct {
	*controller.Inspector
	// watcher has no time limit on its requests.
	watcher   client.WithWatch
	namespace string
	hints
}

// dialer builds the clients, and makes no request.
type dialer func(*rest.Config, controller.Settings) (*cluster, error)

func dial(config *rest.Config, settings controller.Settings) (*cluster, error) {
	log.SetLogger(logr.Discard())
	config.QPS, config.UserAgent = -1, programName+"-cli/"+buildVersion().Version
	inspector, err := controller.NewInspector(config, settings)
	if err != nil {
		return nil, err
	}
	unlimited := rest.CopyConfig(config)
	unlimited.Timeout = 0
	watcher, err := client.NewWithWatch(unlimited, client.Options{Scheme: controller.Scheme, Mapper: inspector.Client.RESTMapper()})
	return &cluster{Inspector: inspector, watcher: watcher}, err
}

// clusterFlags are kubectl's flags.
type clusterFlags struct {
	config *genericclioptions.ConfigFlags
	dial   dialer
}

var shownClusterFlags = map[string]string{
	"namespace":  "the HelmRelease's namespace (default: the context's)",
	"context":    "the kubeconfig context to use",
	"kubeconfig": "the kubeconfig file; kubectl's other flags, such as --as, work too",
}

func bindClusterFlags(cmd *cobra.Command, dial dialer) *clusterFlags {
	f := &clusterFlags{config: genericclioptions.NewConfigFlags(false), dial: dial}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.config.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		usage, shown := shownClusterFlags[flag.Name]
		flag.Usage, flag.Hidden = cmp.Or(usage, flag.Usage), !shown
	})
	cmd.Flags().AddFlagSet(flags)
	f.registerCompletions(cmd)
	return f
}

var errNoKubeconfig = errors.New("no cluster to connect to: there is no kubeconfig, or it has no current context. " +
	"Set KUBECONFIG, or pass --kubeconfig or --context")

func (f *clusterFlags) connect(cmd *cobra.Command, settings controller.Settings) (*cluster, error) {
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
	c.hints = hints{program: cmd.Root().DisplayName(), flags: f.repeated(cmd)}
	c.namespace, _, err = loader.Namespace()
	return c, err
}

// isFallback reports whether the address is only client-go's guess, localhost:8080.
func (f *clusterFlags) isFallback(loader clientcmd.ClientConfig, config *rest.Config) bool {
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

// repeated returns the flags without which a printed command would reach another cluster.
func (f *clusterFlags) repeated(cmd *cobra.Command) (flags []string) {
	for _, name := range []string{"kubeconfig", "context", "cluster", "server", "user", "as"} {
		if flag := cmd.Flag(name); flag.Changed {
			flags = append(flags, "--"+name, flag.Value.String())
		}
	}
	return flags
}

// hints writes commands for the user to copy.
type hints struct {
	program string
	flags   []string
}

// command takes "" for all namespaces.
func (h hints) command(namespace string, args ...string) string {
	scope := []string{"-n", namespace}
	if namespace == "" {
		scope = []string{"-A"}
	}
	return h.program + " " + shellWords(slices.Concat(args, scope, h.flags))
}

func (h hints) kubectl(namespace string, args ...string) string {
	return hints{"kubectl", h.flags}.command(namespace, args...)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWords(words []string) string {
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// missingCRD marks the absence of one of the two APIs that the commands start from.
type missingCRD struct{ advice string }

func (e missingCRD) Error() string { return e.advice }

var (
	errNoFlux = missingCRD{"this cluster has no HelmRelease API (helm.toolkit.fluxcd.io/v2): check the context, and that Flux 2.3 or newer is installed"}
	errNoCRD  = missingCRD{"the controller is not installed: this cluster has no CRD remediations." + v1alpha1.GroupVersion.Group +
		". See docs/install.md. The commands plan and explain work without it"}
)

func ifNoMatch(err error, missing missingCRD) error {
	if meta.IsNoMatchError(err) {
		return missing
	}
	return err
}

// clarify puts the cause first in the errors that any request can meet.
func clarify(err error) error {
	var request *url.Error
	switch {
	case errors.As(err, &request):
		if address, parseErr := url.Parse(request.URL); parseErr == nil && address.Host != "" {
			return fmt.Errorf("cannot reach the cluster at %s: %w", address.Host, request.Err)
		}
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster does not accept your credentials: %w", err)
	}
	return err
}
