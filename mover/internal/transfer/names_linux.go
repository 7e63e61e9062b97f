package transfer

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

func sameName(path string) error {
	return fmt.Errorf("the target cannot tell %s from another name", quote(path))
}

// checkNames finds two names that a server takes for one, as SMB does if only their case differs. The copy of the
// second has then overwritten the first, and each has passed the verifier in its turn.
func (r *round) checkNames(dir string) error {
	if !r.final || !r.dst.isRemote() {
		return nil
	}
	_, absent, err := r.compareNames(dir)
	if err == nil && len(absent) > 0 {
		err = sameName(path.Join(dir, absent[0]))
	}
	return err
}

// hasTwin reports whether a sibling whose name differs only in case has the same copy as p. It explains a copy that the
// verifier has refused, as it does when both are copied at once.
func (r *round) hasTwin(p string) bool {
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
