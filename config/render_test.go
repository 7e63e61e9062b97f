// Package config tests the manifests, the chart and the examples, with no cluster.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const namespace = "helm-remediator-system"

// objects are keyed by "Kind/name". A second one of that name, in another namespace, is "Kind/name in namespace".
type objects map[string]*unstructured.Unstructured

// tool runs one of the pinned programs.
func tool(t *testing.T, stdin, name string, args ...string) (string, error) {
	t.Helper()
	program := filepath.Join("..", ".tools", "bin", name)
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("run make test-unit, which installs %s: %v", name, err)
	}
	// Go's test cache does not see what other programs read, but it notes the directories that a test lists.
	NewWithT(t).Expect(filepath.WalkDir(".", func(_ string, _ fs.DirEntry, err error) error { return err })).To(Succeed())

	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+os.DevNull), strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s%s", name, err, out, &stderr)
	}
	return string(out), err
}

func parse(t *testing.T, text string) objects {
	t.Helper()
	g, all := NewWithT(t), objects{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var obj *unstructured.Unstructured
		err := decoder.Decode(&obj)
		if errors.Is(err, io.EOF) {
			return all
		}
		g.Expect(err).NotTo(HaveOccurred())
		if obj != nil {
			key := obj.GetKind() + "/" + obj.GetName()
			if first := all[key]; first != nil && first.GetNamespace() != obj.GetNamespace() {
				key += " in " + obj.GetNamespace()
			}
			g.Expect(all).NotTo(HaveKey(key))
			all[key] = obj
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return string(text)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	NewWithT(t).Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
}

// copyConfig returns a directory with a copy of this one, under the name config.
func copyConfig(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	NewWithT(t).Expect(os.CopyFS(filepath.Join(dir, "config"), os.DirFS("."))).To(Succeed())
	return dir
}

func build(t *testing.T, dir string) objects {
	t.Helper()
	out, err := tool(t, "", "kubectl", "kustomize", dir)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return parse(t, out)
}

// site returns a directory with a user's own kustomization.
func site(t *testing.T, kustomization string) string {
	t.Helper()
	dir := copyConfig(t)
	write(t, filepath.Join(dir, "kustomization.yaml"), kustomization)
	return dir
}

func overlay(t *testing.T, kustomization string) objects {
	t.Helper()
	return build(t, site(t, kustomization))
}

// with is a kustomization of a base and a component.
func with(base, component string) string {
	return "{resources: [config/" + base + "], components: [config/components/" + component + "]}"
}

func tryChart(t *testing.T, helm, namespace, values string) (string, error) {
	t.Helper()
	return tool(t, values, helm, "template", "any", "./chart", "--namespace", namespace, "--values", "-")
}

func chart(t *testing.T, helm, namespace, values string) objects {
	t.Helper()
	out, err := tryChart(t, helm, namespace, values)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return parse(t, out)
}

// typed fails on a field that the type does not have.
func typed[T any](t *testing.T, all objects, key string) (into T) {
	t.Helper()
	g := NewWithT(t)
	g.Expect(all).To(HaveKey(key))
	g.Expect(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, &into, true)).To(Succeed())
	return into
}

func podOf(t *testing.T, all objects) corev1.PodTemplateSpec {
	t.Helper()
	return typed[appsv1.Deployment](t, all, "Deployment/helm-remediator").Spec.Template
}

func expectImage(t *testing.T, all objects, image string) {
	t.Helper()
	expectPodImage(t, podOf(t, all), image)
}

// expectPodImage checks the controller's image, and the one that it gives to movers.
func expectPodImage(t *testing.T, pod corev1.PodTemplateSpec, image string) {
	t.Helper()
	const annotation = "helm-remediator.dev/mover-image"
	g, manager := NewWithT(t), pod.Spec.Containers[0]
	g.Expect(manager.Image).To(Equal(image))
	g.Expect(pod.Annotations).To(HaveKeyWithValue(annotation, image))
	g.Expect(manager.Args).To(ContainElement("--mover-image=$(MOVER_IMAGE)"))
	g.Expect(manager.Env).To(ContainElement(corev1.EnvVar{Name: "MOVER_IMAGE", ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotation + "']"},
	}}))
}
