package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
)

// run runs a program with these variables added to the environment.
func run(ctx context.Context, env []string, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("running %s: %w", name, err)
	}
	return nil
}

func installTools(ctx context.Context, groups ...string) error {
	return run(ctx, nil, "e2e/cluster/tools.sh", groups...)
}
