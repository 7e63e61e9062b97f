package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/access"
)

// completionTimeout keeps an unreachable cluster from freezing the shell.
const completionTimeout = "2s"

// lister returns the names to offer.
type lister func(context.Context, *cluster) []string

func (f *commonFlags) registerCompletions(cmd *cobra.Command) {
	namespaces := func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offer(f.list(cmd, func(ctx context.Context, c *cluster) []string {
			return c.names(ctx, corev1.SchemeGroupVersion.WithKind("NamespaceList"), "")
		}), "", typed)
	}
	contexts := func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		raw, _ := f.config.ToRawKubeConfigLoader().RawConfig()
		return offer(slices.Collect(maps.Keys(raw.Contexts)), "", typed)
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("namespace", namespaces))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("context", contexts))
}

func (f *commonFlags) completeReleases(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return f.completeSubject(cmd, args, typed, func(ctx context.Context, c *cluster) []string {
		return c.names(ctx, helmv2.GroupVersion.WithKind("HelmReleaseList"), c.namespace)
	})
}

// completeWithPlan offers the releases that have a plan in one of the phases.
func (f *commonFlags) completeWithPlan(phases ...v1alpha1.Phase) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return f.completeSubject(cmd, args, typed, func(ctx context.Context, c *cluster) (names []string) {
			var list v1alpha1.RemediationList
			_ = c.Client.List(ctx, &list, client.InNamespace(c.namespace))
			for _, rem := range list.Items {
				if slices.Contains(phases, rem.Status.Phase) {
					names = append(names, rem.Spec.Release)
				}
			}
			return names
		})
	}
}

func (f *commonFlags) completeSubject(cmd *cobra.Command, args []string, typed string, releases lister) ([]string, cobra.ShellCompDirective) {
	prefix := typed[:strings.Index(typed, "/")+1]
	ref, err := parseReference(prefix + "x")
	if len(args) > 0 || err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if ref.release {
		return offer(f.list(cmd, releases), prefix, typed)
	}
	return offer(f.list(cmd, func(ctx context.Context, c *cluster) []string {
		return c.names(ctx, v1alpha1.GroupVersion.WithKind("RemediationList"), c.namespace)
	}), prefix, typed)
}

// list offers nothing on an error, which a shell has no place to show.
func (f *commonFlags) list(cmd *cobra.Command, list lister) []string {
	*f.config.Timeout = completionTimeout
	c, err := f.connect(cmd, access.Settings{})
	if err != nil {
		return nil
	}
	return list(cmd.Context(), c)
}

func (c *cluster) names(ctx context.Context, kind schema.GroupVersionKind, namespace string) (names []string) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kind)
	_ = c.Client.List(ctx, &list, client.InNamespace(namespace))
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

func offer(names []string, prefix, typed string) (offered []string, _ cobra.ShellCompDirective) {
	for _, name := range names {
		if strings.HasPrefix(prefix+name, typed) {
			offered = append(offered, prefix+name)
		}
	}
	slices.Sort(offered)
	return slices.Compact(offered), cobra.ShellCompDirectiveNoFileComp
}
