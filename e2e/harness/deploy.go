package harness

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Where config/default puts the controller.
const (
	ControllerNamespace  = "helm-remediator-system"
	ControllerDeployment = "helm-remediator"
)

var controllerArgs []string

// deploy loads the images and applies config/default. A changed image restarts the controller.
func deploy(args []string) error {
	controllerArgs = args
	for _, name := range []string{"writer.tar", "redis.tar"} {
		if _, err := loadImage(filepath.Join(ProjectDir, "bin", name)); err != nil {
			return err
		}
	}
	if os.Getenv("E2E_NO_CONTROLLER") != "" {
		return nil
	}
	return Redeploy()
}

// Redeploy installs this tree's controller.
func Redeploy() error {
	return Deploy(filepath.Join(ProjectDir, "config", "default"), filepath.Join(ProjectDir, "bin", "image.tar"))
}

// Deploy installs a controller from its kustomization and its image, in the place of the one that runs.
func Deploy(base, image string) error {
	digest, err := loadImage(image)
	if err != nil {
		return err
	}
	overlay := filepath.Join(clusterDir, "overlay")
	if err := writeOverlay(overlay, base, digest, controllerArgs); err != nil {
		return err
	}
	if _, err := TryKubectl("apply", "--kustomize", overlay); err != nil {
		return err
	}
	_, err = TryKubectl("-n", ControllerNamespace, "rollout", "status", "deployment/"+ControllerDeployment, "--timeout=90s")
	if err != nil {
		pods, _ := TryKubectl("-n", ControllerNamespace, "get", "pods,events")
		return fmt.Errorf("%w\n%s\n%s", err, pods, ControllerLog())
	}
	return nil
}

// loadImage imports an archive unless the node has it, and returns its digest.
func loadImage(path string) (string, error) {
	archive, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("run make test-images: %w", err)
	}
	digest, stamp := fmt.Sprintf("%x", sha256.Sum256(archive)), filepath.Join(clusterDir, filepath.Base(path)+".loaded")
	if loaded, _ := os.ReadFile(stamp); string(loaded) == digest {
		return digest, nil
	}
	if _, err := run(string(archive), "ctr", "-n", "k8s.io", "images", "import", "-"); err != nil {
		return "", err
	}
	return digest, os.WriteFile(stamp, []byte(digest), 0o600)
}

func writeOverlay(dir, base, digest string, args []string) error {
	type object = map[string]any
	const container = "/spec/template/spec/containers/0"
	operations := []object{
		{"op": "test", "path": container + "/name", "value": "manager"},
	}
	for _, arg := range args {
		operations = append(operations, object{"op": "add", "path": container + "/args/-", "value": arg})
	}
	addArgs, err1 := json.Marshal(operations)
	markImage, err2 := json.Marshal(object{
		"apiVersion": "apps/v1", "kind": "Deployment", "metadata": object{"name": ControllerDeployment},
		"spec": object{"template": object{"metadata": object{"annotations": object{"e2e.helm-remediator.dev/image": digest}}}},
	})
	relative, err3 := filepath.Rel(dir, base) // kustomize refuses absolute paths
	target := object{"kind": "Deployment", "name": ControllerDeployment}
	kustomization, err4 := json.Marshal(object{
		"resources": []string{relative},
		"patches":   []object{{"target": target, "patch": string(addArgs)}, {"target": target, "patch": string(markImage)}},
	})
	if err := errors.Join(err1, err2, err3, err4, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "kustomization.yaml"), kustomization, 0o600)
}

// ControllerLog returns what the controller's pods have logged, or why it cannot be read.
func ControllerLog() string {
	log, err := TryKubectl("-n", ControllerNamespace, "logs", "deployment/"+ControllerDeployment, "--all-pods", "--prefix=false", "--tail=-1")
	if err != nil {
		return err.Error()
	}
	return log
}
