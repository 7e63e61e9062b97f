package source

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/e2e/standin/artifact"
)

func (r *reconciler) git(ctx context.Context, repository *sourcev1.GitRepository) error {
	status := &repository.Status
	return r.update(ctx, repository, &status.ReconcileRequestStatus, &status.ObservedGeneration, func() error {
		dir, err := os.MkdirTemp(r.dir, "clone")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		name := "master"
		if ref := repository.Spec.Reference; ref != nil && ref.Tag != "" {
			name = ref.Tag
		} else if ref != nil && ref.Branch != "" {
			name = ref.Branch
		}
		if _, err := git(ctx, dir, "clone", "--quiet", "--template=", "--branch="+name, "--", repository.Spec.URL, "."); err != nil {
			return err
		}
		commit, err := git(ctx, dir, "rev-parse", "HEAD")
		if err != nil {
			return err
		}
		if err := removeIgnored(dir, ptr.Deref(repository.Spec.Ignore, "")); err != nil {
			return err
		}
		archive, err := artifact.Pack(dir)
		if err != nil {
			return err
		}
		status.ObservedIgnore = repository.Spec.Ignore
		return r.store(&status.Artifact, name+"@sha1:"+commit, ".tar.gz", archive)
	})
}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}
	out, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

func removeIgnored(dir, rules string) error {
	if err := os.RemoveAll(filepath.Join(dir, ".git")); err != nil {
		return err
	}
	domain := strings.Split(dir, "/")
	patterns, err := sourceignore.LoadIgnorePatterns(dir, domain)
	if err != nil {
		return err
	}
	patterns = append(patterns, sourceignore.ReadPatterns(strings.NewReader(rules), domain)...)
	// Rules of the user's own replace the default ones.
	matcher := sourceignore.NewDefaultMatcher(nil, domain)
	if len(patterns) > 0 {
		matcher = sourceignore.NewMatcher(append(sourceignore.VCSPatterns(domain), patterns...))
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && matcher.Match(strings.Split(path, "/"), false) {
			return os.Remove(path)
		}
		return err
	})
}
