package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// backupCommand is what the commands for backup claims share.
type backupCommand struct {
	cluster  *clusterFlags
	output   *format
	settings settingsFlags
	yes      bool
}

func newBackupCommand(dial dialer) *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup", Aliases: []string{"backups"}, Short: "List, restore or delete the backup claims that migrations have left",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBackupListCommand(dial), newRestoreCommand(dial), newBackupDeleteCommand(dial))
	return cmd
}

func (b *backupCommand) bind(cmd *cobra.Command, dial dialer) {
	b.cluster, b.output = bindClusterFlags(cmd, dial), bindFormat(cmd)
	b.settings.bindFederation(cmd.Flags())
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offer(b.cluster.list(cmd, func(ctx context.Context, c *cluster) (names []string) {
			view := &statusView{namespace: c.namespace}
			if len(args) == 0 && view.readBackups(ctx, c) == nil {
				for _, found := range view.backups {
					names = append(names, found.Name)
				}
			}
			return names
		}), "", typed)
	}
}

func newBackupListCommand(dial dialer) *cobra.Command {
	var b backupCommand
	var allNamespaces bool
	cmd := &cobra.Command{
		Use: "list", Short: "List backup claims with their cluster, size and age", Args: cobra.NoArgs,
		Example: "  helm-remediator backup list -A",
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := b.cluster.connect(cmd, b.settings.settings)
			if err != nil {
				return err
			}
			view := &statusView{hints: c.hints, namespace: c.namespace}
			if allNamespaces {
				view.namespace = ""
			}
			if err := view.readBackups(cmd.Context(), c); err != nil {
				return err
			}
			if *b.output != formatText {
				return b.output.encode(cmd.OutOrStdout(), map[string]any{"backups": orEmpty(view.backups), "warnings": orEmpty(view.gaps)})
			}
			return view.print(cmd, func(s *screen) {
				if len(view.backups) == 0 {
					s.line(plain, "No backup claim was found.")
				} else {
					s.table("", backupRows(view.backups))
				}
			})
		},
	}
	b.bind(cmd, dial)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "list all namespaces")
	return cmd
}

// readBackups looks further than status does: a backup outlives its Remediation, so any release may have one.
func (v *statusView) readBackups(ctx context.Context, c *cluster) error {
	subjects, releases, err := c.subjectsIn(ctx, v.namespace)
	if err != nil {
		return err
	}
	known := map[client.ObjectKey]bool{}
	for _, of := range subjects {
		known[of.key] = true
	}
	for i := range releases.Items {
		if key := client.ObjectKeyFromObject(&releases.Items[i]); !known[key] {
			subjects = append(subjects, &subject{key: key, Subject: policy.Subject{Release: &releases.Items[i]}})
		}
	}
	v.backups, v.gaps = c.backupsAround(ctx, subjects, v.namespace, placesOf(releases.Items)...)
	v.gaps = append(v.gaps, strayBackups(subjects, v.backups)...)
	return nil
}

func oneBackup(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one backup claim, as in '%s data-backup-c41f09e2b7d3 -n flux-system'", cmd.CommandPath())
	}
	return nil
}

// find returns the backup that an argument names, as NAME or NAMESPACE/NAME, with its release if that is known.
func (b *backupCommand) find(cmd *cobra.Command, arg string) (*cluster, backup, *subject, error) {
	c, err := b.cluster.connect(cmd, b.settings.settings)
	if err != nil {
		return nil, backup{}, nil, err
	}
	view := &statusView{namespace: c.namespace}
	if err := view.readBackups(cmd.Context(), c); err != nil {
		return nil, backup{}, nil, err
	}
	found := slices.DeleteFunc(view.backups, func(b backup) bool { return b.Name != arg && b.key().String() != arg })
	switch {
	case len(found) == 0:
		err = fmt.Errorf("no release of namespace %s has a backup claim %s. See: %s backup list -A", c.namespace, arg, c.program)
	case len(found) > 1:
		err = fmt.Errorf("there are %d backup claims of that name. Say which, as in %s", len(found), found[0].key())
	case found[0].State == stateUnknown:
		err = errors.New(strings.Join(view.gaps, "; "))
	case found[0].State == stateInUse:
		err = fmt.Errorf("backup claim %s is in use by a plan that is running, and may hold the only good copy: wait for its end", arg)
	}
	if err != nil {
		return nil, backup{}, nil, err
	}
	of := &subject{key: client.ObjectKey{Namespace: found[0].ReleaseNamespace, Name: found[0].Release}}
	if of.key.Name != "" {
		if of.Release, err = c.getRelease(cmd.Context(), of.key); of.Release != nil {
			of.Subject, err = c.Subject(cmd.Context(), of.Release)
		}
	}
	return c, found[0], of, err
}
