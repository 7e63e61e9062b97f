package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"time"

	"github.com/helm-remediator/helm-remediator/e2e/netfs"
)

// Parameters are what a storage class asks of the driver. The zero value is a disk that any node can attach.
type Parameters struct {
	// Shared makes a directory with every access mode.
	Shared bool
	// Network has each node mount that directory through a stand-in for a network file system.
	Network *netfs.Traits
	// Gluster has each node mount it from a real GlusterFS server instead.
	Gluster bool
	// Directory is where a shared volume is, by default under its own name. Volumes with the same one have the
	// same files, and deleting either erases them, as with csi-driver-nfs's subDir.
	Directory string
	// Zonal keeps a volume in one zone.
	Zonal bool
	// Thin puts a disk in the pool that can take snapshots, and make volumes of them.
	Thin bool
	// Unattached is for a driver with attachRequired: false. A node takes such a disk when it stages it.
	Unattached bool
	// AttachDelay is how long each attachment of a disk takes.
	AttachDelay time.Duration
	SecondMount SecondMount
	// Encrypted makes staging need the entry SecretKey of its Secret, with the value that it had the first time.
	// Nothing is really encrypted.
	Encrypted bool
}

// SecretKey is the entry that holds an encrypted volume's key.
const SecretKey = "key"

// SecondMount is what happens when a second pod on the node mounts a disk.
type SecondMount string

// The kinds of SecondMount.
const (
	Harmless SecondMount = ""
	// Refused fails the mount for as long as the first is there, as OpenEBS ZFS does.
	Refused SecondMount = "refused"
	// TurnsReadOnly lets a read-only mount make all others read-only, until the disk has no pod on the node. So did
	// vSphere before 3.3.0.
	TurnsReadOnly SecondMount = "turns-read-only"
)

// Map returns the parameters as a storage class holds them.
func (p Parameters) Map() map[string]string {
	m := map[string]string{
		"shared": strconv.FormatBool(p.Shared), "directory": p.Directory, "zonal": strconv.FormatBool(p.Zonal),
		"attachDelay": p.AttachDelay.String(), "secondMount": string(p.SecondMount), "encrypted": strconv.FormatBool(p.Encrypted),
		"gluster": strconv.FormatBool(p.Gluster), "thin": strconv.FormatBool(p.Thin), "unattached": strconv.FormatBool(p.Unattached),
	}
	if p.Network != nil {
		traits, _ := json.Marshal(p.Network) // plain fields always encode
		m["network"] = string(traits)
	}
	maps.DeleteFunc(m, func(_, value string) bool { return value == "" || value == "false" || value == "0s" })
	return m
}

func parse(m map[string]string) (p Parameters, err error) {
	for key, value := range m {
		switch key {
		case "shared":
			p.Shared, err = strconv.ParseBool(value)
		case "network":
			err = json.Unmarshal([]byte(value), &p.Network)
		case "gluster":
			p.Gluster, err = strconv.ParseBool(value)
		case "thin":
			p.Thin, err = strconv.ParseBool(value)
		case "unattached":
			p.Unattached, err = strconv.ParseBool(value)
		case "zonal":
			p.Zonal, err = strconv.ParseBool(value)
		case "encrypted":
			p.Encrypted, err = strconv.ParseBool(value)
		case "attachDelay":
			p.AttachDelay, err = time.ParseDuration(value)
		case "directory":
			if p.Directory = filepath.Clean(value); !filepath.IsLocal(value) || p.Directory == "." {
				err = fmt.Errorf("%q is not below the share", value)
			}
		case "secondMount":
			if p.SecondMount = SecondMount(value); p.SecondMount != Refused && p.SecondMount != TurnsReadOnly {
				err = fmt.Errorf("%q is neither %s nor %s", value, Refused, TurnsReadOnly)
			}
		default:
			err = errors.New("there is no such parameter")
		}
		if err != nil {
			return p, fmt.Errorf("parameter %s: %w", key, err)
		}
	}
	switch {
	case p.Shared && (p.AttachDelay != 0 || p.SecondMount != Harmless || p.Thin || p.Unattached):
		err = errors.New("attachDelay, secondMount, thin and unattached are not for shared volumes")
	case !p.Shared && (p.Directory != "" || p.Network != nil || p.Gluster):
		err = errors.New("directory, network and gluster are only for shared volumes")
	}
	return p, err
}
