package transfer

import (
	"context"
	"fmt"
	"io/fs"
	"os"
)

// inspect fails unless a volume holds no data. Directories do not count, since the kubelet makes one for each subPath.
func inspect(ctx context.Context, dir string) error {
	v, err := openVolume("source", dir)
	if err != nil {
		return err
	}
	defer v.close()
	return fs.WalkDir(os.DirFS(v.dir), top, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return v.failed("read", path, cause(err))
		case !entry.IsDir():
			return fmt.Errorf("it holds %s", quote(path))
		case path == lostAndFound && holdsNothing(v):
			return fs.SkipDir
		}
		return ctx.Err()
	})
}
