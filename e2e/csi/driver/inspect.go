package driver

import (
	"errors"
	"fmt"
	"os"
)

// CopyFiles copies a volume's files into dir, wherever it is attached. Of a disk it reads what has reached the
// image, as after a power cut, so nothing may be writing to it unless it is thin.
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
	return readImage(v.path, dir)
}

// readImage copies the files in an image into dir.
func readImage(path, dir string) error {
	// Mounting replays the journal, so it is done to a copy.
	image := path + ".copy"
	defer func() { _ = os.Remove(image) }()
	if err := run("cp", "--reflink=auto", path, image); err != nil {
		return err
	}
	files, err := mountImage(image, "ext4", 0)
	if err != nil {
		return err
	}
	return errors.Join(run("cp", "--archive", files.path()+"/.", dir), files.Close())
}
