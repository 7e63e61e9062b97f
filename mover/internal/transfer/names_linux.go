package transfer

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

func nameCollision(path string) error {
	return fmt.Errorf("the target cannot tell %s from another name", quote(path))
}

// checkNames finds two names that a server takes for one, as SMB does if only their case differs. The second copy has then
// overwritten the first, although each passed verification when it was made.
func (r *round) checkNames(dir string) error {
	if !r.final || !r.dst.isRemote() {
		return nil
	}
	_, absent, err := r.compareNames(dir)
	if err == nil && len(absent) > 0 {
		err = nameCollision(path.Join(dir, absent[0]))
	}
	return err
}

// collidesByCase reports whether a sibling whose name differs only in case has the same copy as p. That explains a failed
// verification when both were copied at once.
func (r *round) collidesByCase(p string) bool {
	names, _ := readNames(r.src.fd, path.Dir(p))
	return slices.ContainsFunc(names, func(name string) bool {
		if name == path.Base(p) || !strings.EqualFold(name, path.Base(p)) {
			return false
		}
		twin, _ := r.dst.lstat(path.Join(path.Dir(p), name))
		own, _ := r.dst.lstat(p)
		return own.exists() && own.Nlink == 1 && own.Ino == twin.Ino
	})
}
