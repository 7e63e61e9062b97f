package transfer

import (
	"context"
	"sync/atomic"
)

// seal spares the final pass of a Standby mover a walk of the target. It holds if:
//
//   - The warm pass has found each proven directory with exactly the source's names.
//   - The mover has kept the target's lock since, so no other mover has worked on it.
//   - A watch has found every proven copy with the manifest's stamp, and has had no event since.
//
// A nil seal never holds.
type seal struct {
	// A pass that has been given up on may still set this.
	kept atomic.Pointer[keptTarget]
}

// keptTarget is the warm pass's open target.
type keptTarget struct {
	volume
	watch *watch
}

func (k *keptTarget) close() {
	k.watch.close()
	k.volume.close()
}

// set takes the target's descriptor, and with that its lock.
func (s *seal) set(ctx context.Context, m *mover) {
	if s == nil {
		return
	}
	kept := &keptTarget{volume: *m.dst}
	if m.unreliable == "" && !m.remoteManifest {
		kept.watch = watchCopies(ctx, m.dst, watchBudget(), m.meter)
	}
	m.dst.fd = -1
	s.kept.Store(kept)
}

// open hands the lock on to the final pass, and reports whether the seal has held.
func (s *seal) open(dst *volume) bool {
	if s == nil {
		return false
	}
	kept := s.kept.Swap(nil)
	if kept == nil {
		return false
	}
	defer kept.close()
	if kept.top.Dev != dst.top.Dev || kept.top.Ino != dst.top.Ino {
		return false
	}
	dst.fd, kept.fd = kept.fd, dst.fd
	return kept.watch.wasQuiet()
}

func (s *seal) release() {
	if kept := s.kept.Swap(nil); kept != nil {
		kept.close()
	}
}
