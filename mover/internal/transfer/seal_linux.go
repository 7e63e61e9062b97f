package transfer

import "sync/atomic"

// seal spares the final pass of a Standby mover a walk of the target. Like a remote manifest, it relies on the mover being
// the only one to write there. It holds if:
//
//   - The warm pass has just found every proven copy unchanged, and each proven directory with exactly the source's names.
//   - The mover has kept the target's lock since, so no other mover has worked on it.
//   - The manifest and the top directory have the same stamps. The kubelet changes those when it applies an fsGroup.
//
// A nil seal never holds.
type seal struct {
	// locked is the warm pass's open target. A pass that has been given up on may still set it.
	locked atomic.Pointer[volume]
	stamps [2]stamp
}

// sealedStamps returns zeros for what it cannot read.
func sealedStamps(dst *volume) (stamps [2]stamp) {
	for i, path := range []string{top, manifestFile} {
		now, _ := dst.lstat(path)
		stamps[i] = now.stamp()
	}
	return stamps
}

// set takes the target's descriptor, and with that its lock.
func (s *seal) set(dst *volume) {
	if s == nil {
		return
	}
	s.stamps = sealedStamps(dst)
	// A change within the same tick would not show.
	awaitTick()
	kept := *dst
	dst.fd = -1
	s.locked.Store(&kept)
}

// open hands the lock on to the final pass, and reports whether the seal has held.
func (s *seal) open(dst *volume) bool {
	if s == nil {
		return false
	}
	kept := s.locked.Swap(nil)
	if kept == nil {
		return false
	}
	defer kept.close()
	if kept.top.Dev != dst.top.Dev || kept.top.Ino != dst.top.Ino {
		return false
	}
	dst.fd, kept.fd = kept.fd, dst.fd
	return s.stamps[1] != stamp{} && s.stamps == sealedStamps(dst)
}

func (s *seal) release() {
	if kept := s.locked.Swap(nil); kept != nil {
		kept.close()
	}
}
