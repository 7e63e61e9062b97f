package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// settingsFlags are the flags that planning depends on.
type settingsFlags struct {
	settings         access.Settings
	requests, limits map[string]string
	tolerations      []string
	recreateKinds    []string
	// permitted is nil unless its flag is given.
	permitted, labels, annotations []string
}

func (f *settingsFlags) bind(flags *pflag.FlagSet) {
	f.requests, f.limits = map[string]string{"cpu": "100m", "memory": "128Mi"}, map[string]string{"memory": "1Gi"}
	flags.StringVar(&f.settings.DefaultServiceAccount, "default-service-account", "",
		"The service account to impersonate for releases that name none. Defaults to helm-controller's flag of this name. An empty value turns that off.")
	flags.StringVar(&f.settings.Mover.Image, "mover-image", "helm-remediator:dev", "The image of the movers, which are the pods that copy volumes. Use the controller's image.")
	flags.StringArrayVar(&f.labels, "mover-label", nil, "A label to add to mover pods, as `key=value`. It can be repeated.")
	flags.StringArrayVar(&f.annotations, "mover-annotation", nil, "An annotation to add to mover pods, as `key=value`. It can be repeated.")
	flags.StringVar(&f.settings.Mover.PriorityClass, "mover-priority-class", "", "The priority class of mover pods. Defaults to the application's.")
	flags.BoolVar(&f.settings.Mover.NoRoot, "no-root-movers", false, "Run movers as the application's user, even in a namespace that admits root pods.")
	flags.StringSliceVar(&f.permitted, "permitted-remedies", nil, "The only remedies that may run, whatever a release's annotations allow. By default, every remedy may run.")
	flags.StringSliceVar(&f.settings.Drivers.Cold, "cold-copy-drivers", terms.ColdDrivers(),
		"CSI drivers whose volumes cannot be mounted twice. They are copied from a snapshot, or else while the application is stopped. Replaces the default list.")
	flags.StringSliceVar(&f.settings.Drivers.Rebind, "rebind-drivers", nil,
		"CSI drivers or provisioners whose volumes support every access mode, so that a new mode needs no copy. Listing any other driver can corrupt data.")
	flags.StringSliceVar(&f.recreateKinds, "recreate-kinds", nil,
		"Custom kinds that may be deleted and created again, as Kind.group. List a kind only if you know what its operator does when an object is deleted.")
	flags.BoolVar(&f.settings.RetriesByDefault, "default-to-retry-on-failure", false,
		"Whether helm-controller has the feature gate DefaultToRetryOnFailure. By default, this is read from its Deployment.")
	f.settings.KubeConfig.BindFlags(flags)
	flags.Lookup("insecure-kubeconfig-exec").Usage = "Let a release's kubeconfig run a program to get its credentials. This is never inherited from helm-controller."
	flags.Lookup("insecure-kubeconfig-tls").Usage = "Let a release's kubeconfig turn off the check of its cluster's certificate. " +
		"The controller inherits this from helm-controller by default, but the command line does not."
	f.bindFederation(flags)
}

func (f *settingsFlags) bindFederation(flags *pflag.FlagSet) {
	f.settings.Given = flags.Changed
	flags.StringVar(&f.settings.Federation.DefaultServiceAccount, "default-kubeconfig-service-account", "",
		"The service account to use if the ConfigMap in spec.kubeConfig.configMapRef names none. Defaults to helm-controller's flag of this name.")
	flags.BoolVar(&f.settings.Federation.AsSelf, "kubeconfig-as-self", false,
		"If spec.kubeConfig.configMapRef leads to no service account, send this program's own credentials to the address in the ConfigMap.")
}

// bindPlanning is bind for a command that people type.
func (f *settingsFlags) bindPlanning(cmd *cobra.Command) {
	planning := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.bind(planning)
	planning.Lookup("default-service-account").Usage = "the service account to impersonate for releases that name none; pass an empty value to use your own rights (default: helm-controller's)"
	planning.BoolVar(&f.settings.Pins, "pin", false, "also print a post-renderer patch that keeps each refused field as it is")
	cmd.Flags().AddFlagSet(planning)
}

func (f *settingsFlags) bindMover(flags *pflag.FlagSet) {
	mover := &f.settings.Mover
	flags.IntVar(&mover.Concurrent, "concurrent-copies", 4, "How many claims of one plan are copied at once while the application runs. 0 sets no limit.")
	flags.StringSliceVar(&mover.PullSecrets, "mover-pull-secrets", nil,
		"Image pull secrets for mover pods, in addition to the application's. They must be in the claim's namespace.")
	flags.StringToStringVar(&f.requests, "mover-requests", f.requests, "The resource requests of a mover pod. Replaces the default list.")
	flags.StringToStringVar(&f.limits, "mover-limits", f.limits, "The resource limits of a mover pod. Replaces the default list.")
	flags.StringToStringVar(&mover.NodeSelector, "mover-node-selector", nil, "A node selector for mover pods, in addition to the application's.")
	flags.StringSliceVar(&f.tolerations, "mover-tolerations", nil, "Tolerations for mover pods, in addition to the application's. Write each as key[=value][:effect].")
}

func (f *settingsFlags) parse() (settings access.Settings, err error) {
	settings = f.settings
	if settings.Mover.Resources.Requests, err = parseResources("--mover-requests", f.requests); err != nil {
		return settings, err
	}
	if settings.Mover.Resources.Limits, err = parseResources("--mover-limits", f.limits); err != nil {
		return settings, err
	}
	if settings.Mover.Labels, err = parsePairs("--mover-label", f.labels, validation.IsValidLabelValue); err != nil {
		return settings, err
	}
	if settings.Mover.Annotations, err = parsePairs("--mover-annotation", f.annotations, func(string) []string { return nil }); err != nil {
		return settings, err
	}
	if settings.Permitted, err = parseRemedies(f.permitted); err != nil {
		return settings, err
	}
	for _, text := range f.recreateKinds {
		kind := schema.ParseGroupKind(strings.TrimSpace(text))
		if kind.Kind == "" || kind.Kind == strings.ToLower(kind.Kind) || strings.Contains(text, "/") || kube.IsBuiltIn(kind.Group) {
			return settings, fmt.Errorf("--recreate-kinds: %q is not a custom kind with its group, such as Widget.example.com", text)
		}
		settings.RecreateKinds = append(settings.RecreateKinds, kind)
	}
	for _, text := range f.tolerations {
		toleration, err := parseToleration(text)
		if err != nil {
			return settings, err
		}
		settings.Mover.Tolerations = append(settings.Mover.Tolerations, toleration)
	}
	return settings, nil
}

func parsePairs(flag string, pairs []string, faultsOf func(value string) []string) (map[string]string, error) {
	parsed := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if faults := append(validation.IsQualifiedName(key), faultsOf(value)...); !found || len(faults) > 0 {
			return nil, fmt.Errorf("%s: %q is not a valid key=value. %s", flag, pair, strings.Join(faults, ". "))
		}
		parsed[key] = value
	}
	return parsed, nil
}

// parseRemedies tells an empty list, which permits nothing, from none.
func parseRemedies(words []string) ([]v1alpha1.Remedy, error) {
	if words == nil {
		return nil, nil
	}
	remedies, valid := []v1alpha1.Remedy{}, append(v1alpha1.Remedies(), v1alpha1.RestoreBackup)
	for _, word := range words {
		remedy := v1alpha1.Remedy(strings.ToLower(strings.TrimSpace(word)))
		if !slices.Contains(valid, remedy) {
			return nil, fmt.Errorf("--permitted-remedies: %q is none of %s", word, valid)
		}
		remedies = append(remedies, remedy)
	}
	return remedies, nil
}

func parseResources(flag string, values map[string]string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	for name, value := range values {
		quantity, err := resource.ParseQuantity(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %s=%s is not a quantity such as 500m or 1Gi", flag, name, value)
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list, nil
}

func parseToleration(text string) (corev1.Toleration, error) {
	taint, effect, _ := strings.Cut(text, ":")
	key, value, hasValue := strings.Cut(taint, "=")
	toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffect(effect)}
	if hasValue {
		toleration.Operator, toleration.Value = corev1.TolerationOpEqual, value
	}
	switch toleration.Effect {
	case "", corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute:
		if key != "" {
			return toleration, nil
		}
	}
	return toleration, fmt.Errorf("--mover-tolerations: %q is not key[=value][:effect], with the effect NoSchedule, PreferNoSchedule or NoExecute", text)
}
