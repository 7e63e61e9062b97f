package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/backup"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// backupCommand holds the flags of the commands for backup claims.
type backupCommand struct {
	commonFlags
	settings settingsFlags
	lastCopy bool
}

func newBackupCommand(dial dialer) *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup", Aliases: []string{"backups"}, Short: "List, restore or delete the backup claims that migrations have left",
		Long: `When a plan migrates a PersistentVolumeClaim, the old volume is kept in a backup claim.
A backup claim stays, and uses storage, until you delete it.`,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBackupListCommand(dial), newRestoreCommand(dial), newBackupDeleteCommand(dial))
	return cmd
}

func (b *backupCommand) bind(cmd *cobra.Command, dial dialer) {
	b.commonFlags.bind(cmd, dial)
	b.settings.bindFederation(cmd.Flags())
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return offer(b.list(cmd, func(ctx context.Context, c *cluster) (names []string) {
			if len(args) == 0 {
				found, _ := c.backups.All(ctx, c.namespace)
				for _, claim := range found.Backups {
					names = append(names, claim.Name)
				}
			}
			return names
		}), "", typed)
	}
}

func oneBackup(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one backup claim, as in '%s data-backup-c41f09e2b7d3 -n flux-system'", cmd.CommandPath())
	}
	return nil
}

func newBackupListCommand(dial dialer) *cobra.Command {
	var b backupCommand
	cmd := &cobra.Command{
		Use: "list", Short: "List backup claims with their cluster, size and age", Args: cobra.NoArgs,
		Example: "  helm-remediator backup list -A",
		RunE: b.connected(&b.settings.settings, func(cmd *cobra.Command, c *cluster, _ []string) error {
			found, err := c.backups.All(cmd.Context(), c.namespace)
			if err != nil {
				return err
			}
			return b.output.print(cmd, found, found.Warnings, func(s *screen) {
				if len(found.Backups) == 0 {
					s.line(plain, "No backup claim was found.")
				} else {
					s.table("", backupRows(found.Backups...))
				}
			})
		}),
	}
	b.bind(cmd, dial)
	b.bindAllNamespaces(cmd)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return cmd
}

func backupRows(backups ...backup.Claim) [][]string {
	rows := [][]string{{"CLUSTER", "NAMESPACE", "NAME", "OF CLAIM", "RELEASE", "SIZE", "AGE", "STATE"}}
	for _, b := range backups {
		release := cmp.Or(path.Join(b.ReleaseNamespace, b.Release), "-")
		rows = append(rows, []string{b.Cluster, b.Namespace, b.Name, b.Claim, release, b.Size.String(), age(b.CreatedAt.Time), b.State})
	}
	return rows
}

func newBackupDeleteCommand(dial dialer) *cobra.Command {
	var b backupCommand
	cmd := &cobra.Command{
		Use: "delete BACKUP", Short: "Delete a backup claim that is no longer needed", Args: oneBackup,
		Long: `Delete says what would happen to a backup claim's data, asks you, and deletes the claim with your credentials.
It refuses while a plan or a pod uses the backup. It also refuses if the backup may be the last copy of the data,
because the claim that was migrated is gone, is not Bound, or has been made anew.`,
		Example: "  helm-remediator backup delete data-backup-c41f09e2b7d3 -n flux-system",
		RunE:    b.connected(&b.settings.settings, b.delete),
	}
	b.bind(cmd, dial)
	b.bindYes(cmd)
	cmd.Flags().BoolVar(&b.lastCopy, "last-copy", false, "delete the backup claim even if it may be the last copy of the data")
	return cmd
}

func (b *backupCommand) delete(cmd *cobra.Command, c *cluster, args []string) error {
	ctx := cmd.Context()
	claim, of, err := c.backups.Find(ctx, c.namespace, args[0])
	if err != nil {
		return err
	}
	deletion, err := c.backups.Inspect(ctx, claim, of, b.lastCopy)
	if err != nil {
		return err
	}
	s := b.output.screen(cmd)
	s.table("", backupRows(claim))
	s.write("\n")
	s.item(red, "", fmt.Sprintf(cmp.Or(map[corev1.PersistentVolumeReclaimPolicy]string{
		corev1.PersistentVolumeReclaimDelete: "Its volume %s will be erased. That cannot be undone.",
		corev1.PersistentVolumeReclaimRetain: "Its volume %s has the reclaim policy Retain. It will stay, as Released, until you remove it.",
	}[deletion.Volume.Spec.PersistentVolumeReclaimPolicy], "Its volume %s may be erased for good. The volume's reclaim policy cannot be read."), deletion.Object.Spec.VolumeName))
	if err := b.confirm(cmd, s, "Delete the backup claim?", "delete"); err != nil {
		return err
	}
	if err := c.backups.Delete(ctx, deletion); err != nil {
		return err
	}
	s.item(green, "✔ ", "Deleted backup claim "+claim.Key().String())
	if err := c.backups.RecordDeletion(ctx, deletion, programName+"-cli"); err != nil {
		cmd.PrintErrln("warning: the deletion could not be recorded in an event:", printable(plans.Clarify(err).Error()))
	}
	claim.State = backup.StateTerminating
	return cmp.Or(s.err, b.output.encode(cmd.OutOrStdout(), claim))
}
