package transfer

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
)

// spoolMemory is how many entries a spool holds before it needs a file.
const spoolMemory = 512

// spool keeps entries for a later stage of the round. Its zero value is empty.
type spool struct {
	held []entry
	file *os.File
	enc  *gob.Encoder
}

func (s *spool) add(e entry) (err error) {
	if s.held = append(s.held, e); len(s.held) < spoolMemory {
		return nil
	}
	if s.file == nil {
		if s.file, err = tempFile(); err != nil {
			return err
		}
		s.enc = gob.NewEncoder(s.file)
	}
	err = s.enc.Encode(s.held)
	s.held = s.held[:0]
	return tempError(err)
}

// each visits the entries in the order in which they were added.
func (s *spool) each(visit func(entry) error) error {
	visitAll := func(entries []entry) error {
		for _, e := range entries {
			if err := visit(e); err != nil {
				return err
			}
		}
		return nil
	}
	if s.file == nil {
		return visitAll(s.held)
	}
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return tempError(err)
	}
	for dec := gob.NewDecoder(bufio.NewReader(s.file)); ; {
		var entries []entry
		if err := dec.Decode(&entries); errors.Is(err, io.EOF) {
			return visitAll(s.held)
		} else if err != nil {
			return tempError(err)
		}
		if err := visitAll(entries); err != nil {
			return err
		}
	}
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// tempFile has no name, so it goes with the mover.
func tempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "mover-")
	if err != nil {
		return nil, tempError(err)
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, tempError(err)
	}
	return file, nil
}

// tempError hides the error's identity, or a full temporary directory would pass for a full target.
func tempError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the temporary directory: %s", err.Error())
}
