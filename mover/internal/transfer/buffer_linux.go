package transfer

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
)

// entriesInMemory is how many entries an entryBuffer holds before it needs a file.
const entriesInMemory = 512

// entryBuffer keeps entries for a later stage of the round, in a temporary file if there are many. Its zero value is empty.
type entryBuffer struct {
	held []entry
	file *os.File
	enc  *gob.Encoder
}

func (s *entryBuffer) add(e entry) (err error) {
	s.held = append(s.held, e)
	if len(s.held) < entriesInMemory {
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
func (s *entryBuffer) each(visit func(entry) error) error {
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

func (s *entryBuffer) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// tempFile returns a file that has no name, so that it disappears when the mover ends.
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

// tempError does not wrap err, or a full temporary directory would be mistaken for a full target.
func tempError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the temporary directory: %s", err.Error())
}
