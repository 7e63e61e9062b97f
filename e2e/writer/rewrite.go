package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

const pageSize = 8 << 10

// rewrite overwrites a random page of a file each millisecond, as a database would, and returns only an error.
// It fills the page with the time in nanoseconds, by which a test can tell a later write from a lost one.
func rewrite(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	pages := info.Size() / pageSize
	if pages == 0 {
		return fmt.Errorf("%s is smaller than one page of %d bytes", path, pageSize)
	}
	for ; ; time.Sleep(time.Millisecond) {
		now := binary.LittleEndian.AppendUint64(nil, uint64(time.Now().UnixNano()))
		if _, err := file.WriteAt(bytes.Repeat(now, pageSize/len(now)), rand.Int64N(pages)*pageSize); err != nil {
			return err
		}
	}
}
