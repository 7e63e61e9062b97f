package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	fluxclient "github.com/fluxcd/pkg/runtime/client"
	"github.com/fluxcd/pkg/runtime/logger"
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/federation"
)

func newControllerCommand() *cobra.Command {
	var (
		options  controller.Options
		settings settingsFlags
		logging  logger.Options
		rate     fluxclient.Options
	)
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Run the controller",
		Long:  "Run the controller, in a cluster or with KUBECONFIG. The flags that it shares with Flux's controllers have the same meaning.",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			options.Namespace = os.Getenv("RUNTIME_NAMESPACE")
			if options.Settings, err = settings.parse(); err != nil {
				return err
			}
			if err := checkControllerOptions(options); err != nil {
				return err
			}
			options.Mover.StallTimeout, options.Federation.Config = options.Limits.Step, federation.Config
			options.Logger, options.Version = logger.NewLogger(logging), buildVersion().Version
			logger.SetLogger(options.Logger)
			options.Logger.Info("Starting", "version", options.Version)
			if _, err := ctrl.GetConfig(); err != nil {
				return fmt.Errorf("no cluster to connect to: %w", err)
			}
			return controller.Run(ctrl.SetupSignalHandler(), fluxclient.GetConfigOrDie(rate), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.MetricsAddr, "metrics-addr", ":8080", "The address on which /metrics is served.")
	flags.BoolVar(&options.Pprof, "pprof", false, "Also serve /debug/pprof on the metrics address, which has no authentication.")
	flags.BoolVar(&options.Paused, "paused", false, "Start no plan, and let those that are running finish.")
	flags.BoolVar(&settings.settings.DiagnoseOnly, "diagnose-only", false, "Write only plans and events. No plan runs, even if it is approved.")
	flags.StringVar(&options.HealthAddr, "health-addr", ":9440", "The address on which /healthz and /readyz are served.")
	flags.StringVar(&options.EventsAddr, "events-addr", "", "The URL of notification-controller, such as http://notification-controller.flux-system/.")
	flags.IntVar(&options.Concurrent, "concurrent", 4, "How many releases the controller reconciles at the same time.")
	flags.IntVar(&options.ConcurrentMigrations, "concurrent-migrations", 2, "How many releases may copy volumes at the same time.")
	flags.DurationVar(&options.Limits.Step, "step-timeout", 5*time.Minute, "How long a step may go without progress before the plan fails and its changes are undone.")
	flags.DurationVar(&options.Limits.Job, "job-timeout", time.Hour, "How long a plan waits for a running Job, or for you to stop an operator's workload.")
	flags.DurationVar(&options.Retention, "retention", 30*24*time.Hour, "How long a finished Remediation is kept, once its backup claims are gone.")
	settings.bind(flags)
	settings.bindMover(flags)
	options.Watch.BindFlags(flags)
	cobra.CheckErr(flags.MarkHidden("watch-configs-label-selector"))
	flags.Lookup("watch-label-selector").Usage = "Handle only the HelmReleases that match this label selector, such as sharding.fluxcd.io/key=shard1."
	flags.Lookup("watch-all-namespaces").Usage = "If false, watch only the namespace in RUNTIME_NAMESPACE."
	options.LeaderElection.BindFlags(flags)
	logging.BindFlags(flags)
	rate.BindFlags(flags)
	return cmd
}

func checkControllerOptions(options controller.Options) error {
	switch {
	case options.Concurrent < 1 || options.ConcurrentMigrations < 1:
		return errors.New("--concurrent and --concurrent-migrations must be 1 or more")
	case min(options.Limits.Step, options.Limits.Job, options.Retention) <= 0:
		return errors.New("--step-timeout, --job-timeout and --retention must be longer than 0")
	case !options.Watch.AllNamespaces && options.Namespace == "":
		return errors.New("--watch-all-namespaces=false needs the namespace in RUNTIME_NAMESPACE")
	}
	return nil
}
