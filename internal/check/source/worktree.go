package source

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"
	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/index"
	"github.com/go-git/go-git/v5/plumbing/storer"
	"github.com/go-git/go-git/v5/storage/filesystem"
	"github.com/go-git/go-git/v5/storage/filesystem/dotgit"
)

// worktree is a working copy of a Git repository. It is only read.
type worktree struct {
	root string
	// common is the folder .git, which linked worktrees share.
	common     string
	store      *filesystem.Storage
	submodules []*filesystem.Storage
}

// openWorktree finds the repository that a folder is in.
func openWorktree(dir string) (*worktree, error) {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return nil, err
	}
	for ; !isRepository(root); root = filepath.Dir(root) {
		if root == filepath.Dir(root) {
			return nil, fmt.Errorf("%s is not in a Git repository. If it holds the files of an OCIRepository or a Bucket, name that with --source", dir)
		}
	}
	return worktreeAt(root), nil
}

func isRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// worktreeAt does not use go-git's Open, which refuses the extensions that sparse and partial clones set.
func worktreeAt(root string) *worktree {
	own := pointedTo(root, ".git", filepath.Join(root, ".git"))
	common := pointedTo(own, "commondir", own)
	return &worktree{root: root, common: common, store: newStore(dotgit.NewRepositoryFilesystem(osfs.New(own), osfs.New(common)))}
}

// pointedTo returns the folder that one of Git's files names, if there is such a file.
func pointedTo(dir, name, otherwise string) string {
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return otherwise
	}
	target := strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:"))
	if filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(dir, target)
}

// origins does not use go-git's parsed settings, because it refuses some that Git accepts, such as a negative refspec.
func (w *worktree) origins() ([]string, error) {
	settings, err := readSettings(filepath.Join(w.common, "config"))
	if err != nil {
		return nil, err
	}
	return settings.Section("remote").Subsection("origin").OptionAll("url"), nil
}

// head is zero in a repository without a commit.
func (w *worktree) head() plumbing.Hash {
	ref, err := storer.ResolveReference(w.store, plumbing.HEAD)
	if err != nil {
		return plumbing.ZeroHash
	}
	return ref.Hash()
}

// read returns the files that "git add --all" would commit.
func (w *worktree) read() (*tree, error) {
	tracked, err := w.store.Index()
	if err != nil {
		return nil, fmt.Errorf("its index, which must be neither split nor sparse: %w", err)
	}
	t := newTree()
	for _, entry := range tracked.Entries {
		if entry.Stage != 0 {
			return nil, fmt.Errorf("%s has a merge conflict", entry.Name)
		}
		if err := w.addTracked(t, tracked, entry); err != nil {
			return nil, err
		}
	}
	rules, err := w.excludes()
	if err != nil {
		return nil, err
	}
	return t, addUntracked(t, w.root, ".", &rules)
}

func (w *worktree) addTracked(t *tree, tracked *index.Index, entry *index.Entry) error {
	name := filepath.Join(w.root, entry.Name)
	if entry.Mode == filemode.Submodule {
		commit := entry.Hash
		if isRepository(name) {
			submodule := worktreeAt(name)
			w.submodules, commit = append(w.submodules, submodule.store), submodule.head()
		}
		return t.add(entry.Name, file{mode: filemode.Submodule, hash: commit})
	}
	info, err := os.Lstat(name)
	switch {
	case entry.SkipWorktree:
		// A sparse checkout lacks the file, but the commit has it.
		stored, err := readBlob(w.store, entry.Mode, entry.Hash)
		if err != nil {
			return fmt.Errorf("%s is outside the sparse checkout, and Git has not fetched it: %w", entry.Name, err)
		}
		return t.add(entry.Name, stored)
	case errors.Is(err, fs.ErrPermission):
		return err
	case err != nil || info.IsDir() || isBehindLink(t, w.root, entry.Name):
		return nil
	case entry.IntentToAdd || info.Size() != int64(entry.Size) || !info.ModTime().Equal(entry.ModifiedAt) || !info.ModTime().Before(tracked.ModTime):
		return addFromDisk(t, w.root, entry.Name, info)
	}
	return t.add(entry.Name, file{entry.Mode, entry.Hash, info.Size(), func() ([]byte, error) {
		if data, err := readDisk(name, info); err != nil || plumbing.ComputeHash(plumbing.BlobObject, data) == entry.Hash {
			return data, err
		}
		// Git has changed the file on its way out, as it does for line endings, LFS and git-crypt. Flux gets what is stored.
		stored, err := readBlob(w.store, entry.Mode, entry.Hash)
		if err != nil {
			return nil, err
		}
		return stored.read()
	}})
}

// isBehindLink reports whether a folder above a tracked file has been replaced by a symbolic link.
func isBehindLink(t *tree, root, name string) bool {
	for dir := path.Dir(name); t.files[dir].mode != filemode.Dir; dir = path.Dir(dir) {
		if info, err := os.Lstat(filepath.Join(root, dir)); err != nil || !info.IsDir() {
			return true
		}
	}
	return false
}

// excludes returns the user's and the repository's rules that are in no .gitignore.
func (w *worktree) excludes() (rules []gitignore.Pattern, _ error) {
	home, _ := os.UserHomeDir()
	users := filepath.Join(home, ".config/git/ignore")
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		users = filepath.Join(dir, "git/ignore")
	}
	// Without a home, there are no settings of the user's.
	global, _ := config.Paths(config.GlobalScope)
	for _, name := range append(global, filepath.Join(w.common, "config")) {
		if settings, err := readSettings(name); err == nil && settings.Section("core").HasOption("excludesFile") {
			users = settings.Section("core").Option("excludesFile")
		}
	}
	if rest, inHome := strings.CutPrefix(users, "~/"); inHome {
		users = filepath.Join(home, rest)
	}
	// Git also does without the user's file if it may not read it.
	rules, _ = sourceignore.ReadIgnoreFile(users, nil)
	own, err := sourceignore.ReadIgnoreFile(filepath.Join(w.common, "info/exclude"), nil)
	return append(rules, own...), err
}

// readFolder returns all files in a folder, whatever Git makes of them.
func readFolder(dir string) (*tree, error) {
	t := newTree()
	return t, addUntracked(t, dir, ".", nil)
}

// addUntracked adds the files that the tree lacks. With rules, it leaves out what Git would.
func addUntracked(t *tree, root, dir string, rules *[]gitignore.Pattern) error {
	entries, err := os.ReadDir(filepath.Join(root, dir))
	if err != nil {
		return err
	}
	if rules != nil && slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" && e.Type().IsRegular() }) {
		text, err := os.ReadFile(filepath.Join(root, dir, ".gitignore"))
		if err != nil {
			return err
		}
		rules = new(slices.Concat(*rules, sourceignore.ReadPatterns(bytes.NewReader(text), segments(dir))))
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		known, isKnown := t.files[name]
		switch {
		case entry.Name() == ".git", isKnown && known.mode != filemode.Dir:
		case rules != nil && sourceignore.NewMatcher(*rules).Match(segments(name), entry.IsDir()):
		case rules != nil && entry.IsDir() && !isKnown && isRepository(filepath.Join(root, name)):
		case entry.IsDir():
			err = addUntracked(t, root, name, rules)
		default:
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				err = addFromDisk(t, root, name, info)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func addFromDisk(t *tree, root, name string, info fs.FileInfo) error {
	mode := regularMode(info.Mode())
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		mode = filemode.Symlink
	case !info.Mode().IsRegular():
		return nil
	case info.Size() > maxBytes-t.size:
		return errTooLarge
	}
	read := func() ([]byte, error) { return readDisk(filepath.Join(root, name), info) }
	data, err := read()
	if err != nil {
		return err
	}
	return t.add(name, file{mode, plumbing.ComputeHash(plumbing.BlobObject, data), info.Size(), read})
}

// readDisk never follows a symbolic link, which could lead to any file of this machine.
func readDisk(name string, info fs.FileInfo) ([]byte, error) {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(name)
		return []byte(target), err
	}
	return os.ReadFile(name)
}
