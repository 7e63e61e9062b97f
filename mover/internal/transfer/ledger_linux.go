package transfer

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
)

// The ledger is the manifest of a target on the network, whose source's stamps are trusted. Only the mover writes to
// that target, so the final pass takes the ledger's word for it and looks only where the source has changed. That needs
// more of a proof than a manifest does:
//
//   - The copy was flushed, and read back from the server and not from a cache.
//   - A directory's copy had exactly the source's names.
//   - No round has begun since. Each takes the ledger off the target first, and only a whole one leaves a new ledger.
//   - The ledger is undamaged, and the top directory's metadata is as it was. A checksum at its start shows both.

// ledgerSum begins the checksum. The kubelet changes the top directory whenever it applies an fsGroup to the volume.
func ledgerSum(dst *volume) (hash.Hash, error) {
	now, err := freshStat(dst.fd, top)
	if err != nil {
		return nil, dst.failed("read", top, err)
	}
	sum := sha256.New()
	_, err = fmt.Fprintf(sum, "ledger 1 %o %d:%d %d\n", now.Mode, now.UID, now.GID, now.Ctime)
	return sum, err
}

// commitLedger is commit, for a ledger.
func (w *manifestWriter) commitLedger() error {
	sum, err := ledgerSum(w.dst)
	if err != nil {
		return err
	}
	if err := w.flush(); err != nil {
		return err
	}
	if _, err := io.Copy(sum, w.records()); err != nil {
		return tempError(err)
	}
	return w.store(ledgerFile, io.MultiReader(bytes.NewReader(sum.Sum(nil)), w.records()))
}

// takeLedger moves the ledger to the temporary directory. It returns an empty manifest if there is no sound one.
func takeLedger(dst *volume) (*manifestReader, error) {
	sum, err := ledgerSum(dst)
	if err != nil {
		return nil, err
	}
	kept, err := tempFile()
	if err != nil {
		return nil, err
	}
	ledger := &manifestReader{}
	if readLedger(dst, sum, kept) {
		ledger = readManifest(kept)
	} else {
		_ = kept.Close()
	}
	if err = dst.remove(ledgerFile); err == nil {
		err = dst.fsync(stateDir)
	}
	if err != nil {
		ledger.close()
	}
	return ledger, err
}

func readLedger(dst *volume, sum hash.Hash, into *os.File) (sound bool) {
	file, err := os.Open(dst.abs(ledgerFile))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	want := make([]byte, sum.Size())
	if _, err = io.ReadFull(file, want); err == nil {
		_, err = io.Copy(io.MultiWriter(into, sum), file)
	}
	if err == nil {
		_, err = into.Seek(0, io.SeekStart)
	}
	return err == nil && bytes.Equal(want, sum.Sum(nil))
}
