package standin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
)

// labeller is the post-renderer that marks each object with its HelmRelease. Each Helm run has its own HOME.
const labeller = "origin-labels"

var labellerFiles = map[string]string{
	"run": `#!/bin/sh
set -e
cd "$HOME"
cat >rendered.yaml
cat >kustomization.yaml <<END
resources: [rendered.yaml]
sortOptions: {order: fifo}
labels:
- pairs: {helm.toolkit.fluxcd.io/name: "$1", helm.toolkit.fluxcd.io/namespace: "$2"}
END
exec kubectl kustomize
`,
	"plugin.yaml": `apiVersion: v1
name: origin-labels
version: 1.0.0
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: ${HELM_PLUGIN_DIR}/run
`,
}

func installLabeller(plugins string) error {
	dir := filepath.Join(plugins, labeller)
	err := os.MkdirAll(dir, 0o755)
	for name, content := range labellerFiles {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o755))
	}
	return err
}

const kubeconfigFormat = `{"apiVersion": "v1", "kind": "Config", "current-context": "proxy",
 "clusters": [{"name": "proxy", "cluster": {"server": %q}}],
 "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}]}`

// helm runs the program, and returns its error as Helm's library would word it.
func (p *pass) helm(ctx context.Context, args []string) error {
	proxy, err := p.target.serveProxy()
	if err != nil {
		return err
	}
	defer proxy.Close()
	defer proxy.CloseClientConnections()
	home, err := os.MkdirTemp(filepath.Dir(p.plugins), "helm")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(home) }()
	kubeconfig := filepath.Join(home, "kubeconfig")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, kubeconfigFormat, proxy.URL), 0o600); err != nil {
		return err
	}
	values, err := json.Marshal(p.values)
	if err != nil {
		return err
	}

	program, env := Helm3, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "KUBECONFIG=" + kubeconfig, "GOGC=400"}
	if p.helm4() {
		program, env = Helm4, append(env, "HELM_PLUGINS="+p.plugins)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = env, bytes.NewReader(values), &stderr
	start := time.Now()
	err = cmd.Run()
	ctrl.LoggerFrom(ctx).Info("ran "+program, "action", args[0], "took", time.Since(start).String(), "stderr", stderr.String())
	if err == nil {
		return nil
	}
	_, message, found := strings.Cut("\n"+stderr.String(), "\nError: ")
	if !found {
		return fmt.Errorf("%s: %w: %s", program, err, &stderr)
	}
	return errors.New(asPolled(strings.TrimPrefix(strings.TrimPrefix(message, "UPGRADE FAILED: "), "INSTALLATION FAILED: ")))
}

var notReady = regexp.MustCompile(`(?m)^resource (\S+) not ready\. status: (\w+)`)

// asPolled words a wait that Helm 4 has given up as helm-controller does, which has a poller of its own.
func asPolled(message string) string {
	var items []string
	for _, m := range notReady.FindAllStringSubmatch(message, -1) {
		items = append(items, fmt.Sprintf("%s status: '%s'", m[1], m[2]))
	}
	if len(items) == 0 {
		return message
	}
	return "timeout waiting for: [" + strings.Join(items, ", ") + "]"
}
