package source

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/config"
	gitobject "github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

func newStore(dir billy.Filesystem) *filesystem.Storage {
	return filesystem.NewStorageWithOptions(dir, cache.NewObjectLRU(8*cache.MiByte), filesystem.Options{MaxOpenDescriptors: 8})
}

// readCommit fails if the store lacks a part of the commit, as a shallow or a partial clone may.
func readCommit(store *filesystem.Storage, hash plumbing.Hash) (*tree, error) {
	commit, err := gitobject.GetCommit(store, hash)
	if err != nil {
		return nil, fmt.Errorf("commit %s: %w", hash, err)
	}
	t := newTree()
	return t, addStored(t, store, ".", commit.TreeHash)
}

func addStored(t *tree, store *filesystem.Storage, dir string, hash plumbing.Hash) error {
	stored, err := gitobject.GetTree(store, hash)
	if err != nil {
		return err
	}
	for _, entry := range stored.Entries {
		name, f := path.Join(dir, entry.Name), file{mode: entry.Mode, hash: entry.Hash}
		// Git makes no such entry. With one, the walk could go on without ever reaching the limit.
		if _, twice := t.files[name]; twice || strings.Contains(entry.Name, "/") {
			return fmt.Errorf("the commit has the malformed path %q", dir+"/"+entry.Name)
		}
		if entry.Mode == filemode.Dir {
			f = folder
		} else if entry.Mode != filemode.Submodule {
			f, err = readBlob(store, entry.Mode, entry.Hash)
		}
		if err == nil {
			err = t.add(name, f)
		}
		if err == nil && entry.Mode == filemode.Dir {
			err = addStored(t, store, name, entry.Hash)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readBlob(store *filesystem.Storage, mode filemode.FileMode, hash plumbing.Hash) (file, error) {
	size, err := store.EncodedObjectSize(hash)
	return file{mode, hash, size, func() ([]byte, error) {
		blob, err := store.EncodedObject(plumbing.BlobObject, hash)
		if err != nil {
			return nil, err
		}
		reader, err := blob.Reader()
		if err != nil {
			return nil, err
		}
		defer func() { _ = reader.Close() }()
		return readAtMost(reader)
	}}, err
}

func readAtMost(reader io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(reader, maxBytes+1))
	if len(data) > maxBytes {
		return nil, errTooLarge
	}
	return data, err
}

func readSettings(name string) (*config.Config, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return parseSettings(text)
}

func parseSettings(text []byte) (*config.Config, error) {
	settings := config.New()
	return settings, config.NewDecoder(bytes.NewReader(text)).Decode(settings)
}
