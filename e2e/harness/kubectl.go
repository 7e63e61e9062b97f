package harness

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Kubectl runs kubectl as the administrator and returns its output.
func Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	out, err := TryKubectl(args...)
	must(t, err)
	return out
}

// TryKubectl is Kubectl for a command that may fail. The error holds what kubectl said.
func TryKubectl(args ...string) (string, error) { return run("", "kubectl", args...) }

// Kubectl runs kubectl on the cluster and in the namespace of the release's objects.
func (r *Release) Kubectl(args ...string) string {
	r.t.Helper()
	return Kubectl(r.t, r.inTarget(args...)...)
}

// Apply applies YAML beside the release's objects, as someone other than Helm.
func (r *Release) Apply(manifest string) {
	r.t.Helper()
	// Without the dashes, an older kubectl takes YAML in braces for JSON.
	_, err := run("---\n"+manifest, "kubectl", r.inTarget("apply", "--filename=-")...)
	must(r.t, err)
}

// Exec runs a command in a pod, given as NAME or as deployment/NAME, and returns its output.
func (r *Release) Exec(pod string, command ...string) string {
	r.t.Helper()
	return r.Kubectl(append([]string{"exec", pod, "--"}, command...)...)
}

// Logs returns the log of a pod, given as NAME or as KIND/NAME.
func (r *Release) Logs(pod string) string {
	r.t.Helper()
	return r.Kubectl("logs", pod, "--all-containers")
}

func (r *Release) inTarget(args ...string) []string {
	return append([]string{"--kubeconfig", r.kubeconfig, "--namespace", r.Target}, args...)
}

func run(stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}
