package transfer

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

// witness is what a flush pass has seen of the source, before a snapshot was taken. It lets a clone's stamps stand for the
// source's.
//
// A snapshot holds what was on the disk, which may be a new ctime with old contents, or the reverse. But syncfs has put
// every earlier write on the disk, and has protected every mapped page. So an entry whose ctime is safely before the flush
// is whole in the clone, unless it was written again. In that case the source has another ctime, and the proof is void.
type witness struct {
	// flushed is the file clock's time from before the flush.
	flushed int64
	origin  origin
	sample  uint64
	clock   nodeClock
}

const witnessFormat = "w1-%x-%x-%x-%x-%x"

func (w witness) String() string {
	return fmt.Sprintf(witnessFormat, w.flushed, w.origin, w.sample, w.clock.boot, w.clock.booted)
}

func parseWitness(text string) (w witness, ok bool) {
	_, err := fmt.Sscanf(text, witnessFormat, &w.flushed, &w.origin, &w.sample, &w.clock.boot, &w.clock.booted)
	return w, err == nil && w.String() == text
}

// flushSource makes the flush pass. Its time does not depend on the number of files.
func flushSource(opts Options) (report protocol.Report, err error) {
	if opts.Block {
		return report, flushDevice(opts.Source)
	}
	src, err := openVolume("source", opts.Source)
	if err != nil {
		return report, err
	}
	defer src.close()
	if report.FullCompare = cmp.Or(src.whyUnreliable(), whyUnreplayed(src)); report.FullCompare != "" {
		return report, src.syncfs()
	}
	w := witness{clock: readNodeClock(), flushed: fileClock(), origin: src.origin(opts.Epoch), sample: src.sample()}
	if err := src.syncfs(); err != nil {
		return report, err
	}
	return protocol.Report{Witness: w.String()}, nil
}

func flushDevice(path string) error {
	device, err := os.Open(path)
	if err == nil {
		err = cmp.Or(device.Sync(), device.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot flush the source: %w", err)
	}
	return nil
}

// checkWitness returns the witness of a clone, or says why the clone's stamps prove nothing.
func checkWitness(text string, clone *volume) (w witness, doubt string) {
	w, ok := parseWitness(text)
	switch now := readNodeClock(); {
	case text == "":
		return w, "the snapshot is not known to be of a flushed volume"
	case !ok:
		return w, "the record of the flush before the snapshot is unreadable"
	case now.boot != w.clock.boot && now.booted > w.flushed:
		return w, "the node has restarted since the flush before the snapshot"
	case w.clock.wasSetBack(now):
		return w, "the node's clock was set back after the flush before the snapshot"
	}
	if doubt = whyUnreplayed(clone); doubt == "" && clone.sample() != w.sample {
		doubt = "the snapshot's inodes are not those that the source had when it was flushed"
	}
	return w, doubt
}

// The sample has at most sampleSize entries, and sampleWidth from one directory.
const sampleSize, sampleWidth = 32, 8

// sample is a fingerprint of a few inodes near the top. Only a clone of the disk has the same one: a copy that was made
// file by file has other times of birth and ctimes. The file system's UUID is left out, because a clone may get its own.
func (v *volume) sample() uint64 {
	text := fmt.Appendln(nil, v.fsType())
	paths := []string{top}
	for i := 0; i < len(paths); i++ {
		// An entry that cannot be read counts as zeros, on the source and on its clone alike.
		st, _ := birthStat(v.fd, paths[i])
		if i == 0 {
			// Some drivers set the top directory's mode whenever they mount it.
			st.Ctime = unix.StatxTimestamp{}
		}
		text = fmt.Appendf(text, "%q %d %v %v\n", paths[i], st.Ino, st.Btime, st.Ctime)
		if st.Mode&unix.S_IFMT != unix.S_IFDIR || len(paths) == sampleSize {
			continue
		}
		for _, name := range v.firstNames(paths[i], min(sampleWidth, sampleSize-len(paths))) {
			// fsck may make this directory when a clone is mounted.
			if child := path.Join(paths[i], name); child != lostAndFound {
				paths = append(paths, child)
			}
		}
	}
	return fingerprint(text)
}

// firstNames returns a directory's first names in the order of the disk, which a clone shares.
func (v *volume) firstNames(dir string, n int) []string {
	fd, err := openAt(v.fd, dir, unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), dir)
	defer func() { _ = file.Close() }()
	names, _ := file.Readdirnames(n)
	return names
}

// nodeClock shows whether a node's clock has been set. A write after a step back could get a ctime from before the flush.
type nodeClock struct {
	// boot stands for one boot of one node, and booted is its time by the clock as it is now.
	boot   uint64
	booted int64
}

func readNodeClock() nodeClock {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var up unix.Timespec
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) != nil {
		return nodeClock{}
	}
	return nodeClock{fingerprint(id), max(time.Now().UnixNano()-up.Nano(), 0)}
}

// wasSetBack ignores a step that the minimum age of a proof covers.
func (c nodeClock) wasSetBack(now nodeClock) bool {
	return now.boot == c.boot && now.booted < c.booted-int64(defaultMinAge/2)
}
