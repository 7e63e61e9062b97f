package driver

import (
	"fmt"
	"os"
)

// CopyFiles copies a volume's files into dir, wherever it is attached. Of a disk it reads what has reached the
// image, as after a power cut, so nothing may be writing to it.
func (d *Driver) CopyFiles(id, dir string) error {
	v, err := d.lock(id)
	if err != nil {
		return err
	}
	defer v.mu.Unlock()
	if v.Shared {
		return run("cp", "--archive", v.path+"/.", dir)
	}
	if v.formatted == 0 {
		return fmt.Errorf("volume %s has no file system", id)
	}
	// Mounting replays the journal, so it is done to a copy.
	image := v.path + ".copy"
	defer func() { _ = os.Remove(image) }()
	if err := run("cp", "--sparse=always", v.path, image); err != nil {
		return err
	}
	return run("unshare", "--mount", "sh", "-c", `mount -o loop "$1" "$2" && cp --archive "$2/." "$3"`, "sh", image, d.dir+"/share", dir)
}
