package transfer

import "context"

// scanner sorts the entries of one walk into the round's stages.
type scanner struct {
	*round
	queue *queue
	// open are the directories around the current path, outermost first.
	open []openDir
}

type openDir struct {
	entry
	// linked is set if the directory holds a proven hard link, which a change to another of its names would replace.
	linked bool
}

func (r *round) scan(ctx context.Context, q *queue) (err error) {
	s := &scanner{round: r, queue: q}
	records := r.manifest.read()
	if r.final && (r.remoteManifest || r.untouched) && !r.manifest.doubted {
		err = r.pairByManifest(ctx, records, s.visit)
	} else {
		err = r.pair(ctx, func(e entry, removed bool) error {
			if e.Src.exists() {
				known := records.find(e.Path)
				e.Proven = known.proves(e.Src, e.Dst) && r.compareMeta(e.Src, e.Dst) == nil
				e.Digest = r.digestOfCopy(&known, e.Dst)
			}
			return s.visit(e, removed)
		})
	}
	if err != nil {
		return err
	}
	return s.leaveDirs("")
}

func (s *scanner) visit(e entry, removed bool) error {
	if err := s.leaveDirs(e.Path); err != nil {
		return err
	}
	if removed {
		s.touchParent()
	}
	if !e.Src.exists() {
		return nil
	}
	if s.draft != nil && (!s.final || !e.Proven) {
		next := recordOf(e.Src)
		if e.Proven {
			next.src, next.dst, next.digest = e.Src.stamp(), e.Dst.stamp(), e.Digest
		}
		e.Slot = s.draft.add(e.Path, next)
	}
	if e.Src.isDir() {
		return s.enterDir(e)
	}
	s.files++
	if e.Src.Nlink > 1 {
		if !e.Proven {
			s.touchParent()
		} else if len(s.open) > 0 {
			s.open[len(s.open)-1].linked = true
		}
		return s.bufferLink(e)
	}
	s.bytes += e.Src.bytes()
	if e.Proven && e.Dst.Nlink == 1 {
		return nil
	}
	s.touchParent()
	return s.queue.add(job{e})
}

// enterDir creates a missing directory at once, so that batches can fill it in any order.
func (s *scanner) enterDir(e entry) error {
	if !e.Dst.exists() {
		s.touchParent()
		// An empty lost+found is not listed.
		if existed, err := s.dst.makeDir(e.Path); err != nil && (!existed || e.Path != lostAndFound) {
			return err
		}
	}
	s.open = append(s.open, openDir{entry: e})
	return nil
}

// leaveDirs closes the directories that do not hold next.
func (s *scanner) leaveDirs(next string) error {
	for len(s.open) > 0 && !isInside(next, s.open[len(s.open)-1].Path) {
		dir := s.open[len(s.open)-1]
		s.open = s.open[:len(s.open)-1]
		if dir.Touched || dir.linked || !dir.Proven {
			if err := s.dirs.add(dir.entry); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) touchParent() {
	if len(s.open) > 0 {
		s.open[len(s.open)-1].Touched = true
	}
}
