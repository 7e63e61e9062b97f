package apitest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// moduleRoot goes up from the directory of the package under test.
func moduleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside the module")
}

// ensureTools installs the programs and Flux's CRDs, unless tools.sh has finished doing so.
func ensureTools(root string) error {
	for _, group := range []string{"cluster", "crds"} {
		if _, err := os.Stat(filepath.Join(root, ".tools", "stamps", group)); err == nil {
			continue
		}
		if said, err := exec.Command(filepath.Join(root, "e2e", "cluster", "tools.sh"), group).CombinedOutput(); err != nil {
			return fmt.Errorf("e2e/cluster/tools.sh %s: %w\n%s", group, err, said)
		}
	}
	return nil
}
