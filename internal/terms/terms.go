// Package terms holds what owners and administrators accept beyond a word of consent: losses, deletions and facts about drivers.
package terms

import (
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/mover"
)

// Terms are the costs that a release's owner accepts beyond a remedy's usual ones.
type Terms struct {
	// Losses are the file properties that may be lost on a volume that cannot keep them, in the order of mover.Losses.
	Losses []mover.Loss `json:"losses,omitempty"`
	// ColdFallback lets the whole copy be made while the application is stopped, if the driver refuses a second mount or a snapshot.
	ColdFallback bool `json:"coldFallback,omitempty"`
	// NoSnapshot asks for one long stop in place of a copy from a snapshot.
	NoSnapshot bool `json:"-"`
	// MaxDowntime is not stored with a plan, because each stop keeps to the limit that holds at the time.
	MaxDowntime Downtime `json:"-"`
	// Deletions name the objects with data that the upgrade may delete, as ParseDeletions returns them.
	Deletions []string `json:"deletions,omitempty"`
	// Moves name the claims whose data is to go to a claim of another name.
	Moves []Move `json:"moves,omitempty"`
}

// Withdrawn names something that a plan relies on and that these terms no longer allow, or returns "".
func (t Terms) Withdrawn(needed Terms) string {
	lost := slices.DeleteFunc(slices.Clone(needed.Losses), func(loss mover.Loss) bool { return slices.Contains(t.Losses, loss) })
	switch {
	case len(lost) > 0:
		return "lose " + strings.Join(mover.Words(lost), ", ")
	case needed.ColdFallback && !t.ColdFallback:
		return "a cold copy"
	}
	for _, entry := range needed.Deletions {
		if !slices.Contains(t.Deletions, entry) {
			return "delete " + entry
		}
	}
	for _, move := range needed.Moves {
		if !slices.Contains(t.Moves, move) {
			return "move claim " + move.From + " to " + move.To
		}
	}
	return ""
}

// Drivers is what an administrator has said about CSI drivers, which the API does not tell.
type Drivers struct {
	// Cold are the drivers whose volumes must not be mounted a second time while the application runs. Nil stands for ColdDrivers.
	Cold []string
	// Rebind are the drivers whose volumes can serve any access mode.
	Rebind []string
}

// ColdDrivers returns the drivers that are known to refuse a second, read-only mount, or to make the application's mount read-only too.
func ColdDrivers() []string {
	return []string{
		"csi.vsphere.vmware.com", "linstor.csi.linbit.com", "local.csi.openebs.io", "lvm.driver.harvesterhci.io",
		"topolvm.cybozu.com", "topolvm.io", "zfs.csi.openebs.io",
	}
}

// IsCold reports whether a driver's volumes get no warm copy.
func (d Drivers) IsCold(driver string) bool {
	if d.Cold == nil {
		d.Cold = ColdDrivers()
	}
	return driver != "" && slices.Contains(d.Cold, driver)
}
