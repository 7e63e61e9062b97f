package remedytest

import (
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

// The functions below return manifests, which can be joined with +. Their argument spec holds further fields, in YAML's flow style.

func document(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", apiVersion, kind, name, rest)
}

// podSpec has a grace period that is longer than StepLimit. The stand-in node does not use it up.
func podSpec(claims []string) string {
	var volumes []string
	for _, claim := range claims {
		volumes = append(volumes, fmt.Sprintf("{name: %s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
	}
	return "terminationGracePeriodSeconds: 3600, containers: [{name: main, image: main}], volumes: [" + strings.Join(volumes, ", ") + "]"
}

// Service returns the Service "peers".
func Service(spec string) string {
	return document("v1", "Service", "peers", "spec: {selector: {app: web}, ports: [{port: 80}], "+spec+"}")
}

// Headless is a spec to which no Service can be updated.
const Headless = "clusterIP: None"

// Sealed returns the immutable ConfigMap or Secret "settings".
func Sealed(kind, value string) string {
	field := "data"
	if kind == "Secret" {
		field = "stringData"
	}
	return document("v1", kind, "settings", fmt.Sprintf("immutable: true, %s: {key: %s}", field, value))
}

// Claim returns a claim of 1Gi.
func Claim(name string, mode corev1.PersistentVolumeAccessMode, spec string) string {
	return document("v1", "PersistentVolumeClaim", name, fmt.Sprintf("spec: {accessModes: [%s], resources: {requests: {storage: 1Gi}}, %s}", mode, spec))
}

// Workload returns a workload whose pods have the labels app=name and tier, and mount the claims.
func Workload(kind, name, tier, spec string, claims ...string) string {
	return document("apps/v1", kind, name, fmt.Sprintf(
		"spec: {selector: {matchLabels: {app: %s, tier: %s}}, template: {metadata: {labels: {app: %[1]s, tier: %[2]s}}, spec: {%s}}, %s}",
		name, tier, podSpec(claims), spec))
}

// Web returns the Deployment "web", of one pod that mounts the claims.
func Web(claims ...string) string { return Workload("Deployment", "web", "old", "", claims...) }

// Database returns the StatefulSet "db", whose pods run an image and mount the claims.
func Database(image, spec string, claims ...string) string {
	return strings.Replace(Workload("StatefulSet", "db", "old", spec, claims...), "image: main", "image: "+image, 1)
}

// Templates returns a StatefulSet's spec with claim templates.
func Templates(class, size string, names ...string) string {
	var all []string
	for _, name := range names {
		all = append(all, fmt.Sprintf(
			"{metadata: {name: %s}, spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}", name, class, size))
	}
	return "volumeClaimTemplates: [" + strings.Join(all, ", ") + "]"
}

// Job returns the Job "setup". The spec is that of its pod.
func Job(spec string, claims ...string) string {
	return document("batch/v1", "Job", "setup", fmt.Sprintf("spec: {template: {spec: {restartPolicy: Never, %s, %s}}}", podSpec(claims), spec))
}

// JobPods picks that Job's pods.
var JobPods = apitest.Labelled(batchv1.JobNameLabel, "setup")
