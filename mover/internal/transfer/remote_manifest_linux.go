package transfer

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
)

// A remote manifest is the manifest of a target on the network. Only the mover writes
// to that target, so the final pass relies on the manifest and looks at the target only where the source has changed.
// That is safe because of four further rules:
//
//   - Each copy was flushed, and read back from the server and not from a cache.
//   - Each directory's copy had exactly the source's names.
//   - No round has begun since. A round first takes the manifest off the target, and only a whole round leaves a new one.
//   - The manifest is undamaged, and the top directory's metadata is unchanged. A checksum at its start shows both.
//
// Its file and its checksum say "ledger", because released movers have stored it under that name.

// remoteManifestSum starts the checksum with the top directory's metadata. That changes whenever the kubelet applies an
// fsGroup to the volume, which also changes the copies.
func remoteManifestSum(dst *volume) (hash.Hash, error) {
	now, err := freshStat(dst.fd, top)
	if err != nil {
		return nil, dst.failed("read", top, err)
	}
	sum := sha256.New()
	_, err = fmt.Fprintf(sum, "ledger 1 %o %d:%d %d\n", now.Mode, now.UID, now.GID, now.Ctime)
	return sum, err
}

// commitRemote stores the draft as a remote manifest.
func (w *manifestWriter) commitRemote(dst *volume) error {
	sum, err := remoteManifestSum(dst)
	if err != nil {
		return err
	}
	if err := w.flush(); err != nil {
		return err
	}
	if _, err := io.Copy(sum, w.contents()); err != nil {
		return tempError(err)
	}
	return dst.store(remoteManifestFile, io.MultiReader(bytes.NewReader(sum.Sum(nil)), w.contents()))
}

// takeRemoteManifest moves the remote manifest to the temporary directory. If there is no valid one, it returns an empty
// manifest.
func takeRemoteManifest(dst *volume) (taken manifest, err error) {
	sum, err := remoteManifestSum(dst)
	if err != nil {
		return taken, err
	}
	kept, err := tempFile()
	if err != nil {
		return taken, err
	}
	if readRemoteManifest(dst, sum, kept) {
		taken = manifestIn(kept)
	} else {
		_ = kept.Close()
	}
	if err = dst.remove(remoteManifestFile); err == nil {
		err = dst.fsync(stateDir)
	}
	return taken, err
}

func readRemoteManifest(dst *volume, sum hash.Hash, into *os.File) (valid bool) {
	file, err := os.Open(dst.abs(remoteManifestFile))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	want := make([]byte, sum.Size())
	if _, err = io.ReadFull(file, want); err == nil {
		_, err = io.Copy(io.MultiWriter(into, sum), file)
	}
	return err == nil && bytes.Equal(want, sum.Sum(nil))
}
