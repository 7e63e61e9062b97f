package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// stateDir marks a target as one migration's, from the first pass to the end of the last.
	stateDir = ".helm-remediator-mover"
	idFile   = stateDir + "/id"
	// unflushedFile marks a target with writes that are not known to be on its disk. It need last only as long as the cache does.
	unflushedFile      = stateDir + "/unflushed"
	manifestFile       = stateDir + "/manifest"
	remoteManifestFile = stateDir + "/ledger"
	draftSuffix        = ".new"

	lostAndFound = "lost+found"
)

var errNotEmpty = errors.New("the target is not empty")

// claimTarget locks the target, and marks it unless it is marked already. It refuses anyone else's data. With
// reclaim, data without a mark is this migration's finished copy.
func claimTarget(dst *volume, id string, reclaim bool) error {
	// Other errors mean that the file system has no such locks.
	if unix.Flock(dst.fd, unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		return errors.New("another mover is working on the target")
	}
	owner, err := os.ReadFile(dst.abs(idFile))
	switch {
	case err == nil && string(owner) == id:
		return dst.failed("write to", top, unix.Faccessat(dst.fd, top, unix.W_OK, 0))
	case err == nil:
		return foreignTarget{fmt.Errorf("the target belongs to another migration, %s", quote(string(owner)))}
	case !isGone(err):
		return dst.failed("read", idFile, cause(err))
	}
	if reclaim {
		// No record can be trusted that has outlived its mark.
		err = dst.failed("remove", stateDir, cause(os.RemoveAll(dst.abs(stateDir))))
	} else {
		err = requireEmpty(dst)
	}
	if err != nil {
		return err
	}
	return dst.failed("write to", top, cause(mark(dst, id)))
}

func requireEmpty(dst *volume) error {
	names, err := readNames(dst.fd, top)
	if err != nil {
		return dst.failed("read", top, err)
	}
	for _, name := range names {
		if name == lostAndFound && holdsNothing(dst) || name == stateDir && isHalfMarked(dst) {
			continue
		}
		return foreignTarget{fmt.Errorf("%w: it holds %s, and only an empty volume is written to", errNotEmpty, describe(name))}
	}
	return nil
}

func describe(name string) string {
	if name == lostAndFound {
		return "data in " + lostAndFound
	}
	return quote(name)
}

// holdsNothing reports whether lost+found is as mkfs leaves it: an empty directory, or one that only root can read.
// Files that fsck has recovered are data like any other.
func holdsNothing(v *volume) bool {
	if m, err := v.lstat(lostAndFound); err != nil || !m.isDir() {
		return false
	}
	names, err := readNames(v.fd, lostAndFound)
	return errors.Is(err, fs.ErrPermission) || err == nil && len(names) == 0
}

// ignores reports whether a path is no part of the volume's data.
func (v *volume) ignores(path string) bool {
	return path == stateDir || path == lostAndFound && holdsNothing(v)
}

// isHalfMarked reports whether the state directory is as a crash in mark or unmark leaves it.
func isHalfMarked(dst *volume) bool {
	names, err := readNames(dst.fd, stateDir)
	return err == nil && (len(names) == 0 || slices.Equal(names, []string{"id" + draftSuffix}))
}

func mark(dst *volume, id string) error {
	if err := os.Mkdir(dst.abs(stateDir), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := os.WriteFile(dst.abs(idFile+draftSuffix), []byte(id), 0o600); err != nil {
		return err
	}
	if err := dst.fsync(idFile + draftSuffix); err != nil {
		return err
	}
	if err := os.Rename(dst.abs(idFile+draftSuffix), dst.abs(idFile)); err != nil {
		return err
	}
	if err := dst.fsync(stateDir); err != nil {
		return err
	}
	return dst.fsync(top)
}

// unmark removes the state directory. The file with the migration's ID goes last.
func unmark(dst *volume) error {
	for _, path := range []string{manifestFile + draftSuffix, manifestFile, remoteManifestFile + draftSuffix, remoteManifestFile, limitsFile, idFile} {
		if err := dst.remove(path); err != nil {
			return err
		}
	}
	return dst.failed("remove", stateDir, os.RemoveAll(dst.abs(stateDir)))
}

// cause strips the path that package os adds.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
