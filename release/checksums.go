package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

func checksum(path string) (string, error) {
	data, err := os.ReadFile(path)
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}

// writeChecksums lists the files in out as sha256sum does. The image's files are named by their digests already.
func writeChecksums(out string) error {
	entries, err := os.ReadDir(out)
	if err != nil {
		return err
	}
	var list []byte
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		sum, err := checksum(filepath.Join(out, entry.Name()))
		if err != nil {
			return err
		}
		list = fmt.Appendf(list, "%s  %s\n", sum, entry.Name())
	}
	return os.WriteFile(filepath.Join(out, "checksums.txt"), list, 0o644)
}
