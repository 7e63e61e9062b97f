package message

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// captured has the refusals in each file of testdata, which holds what Helm 3, Helm 4, kubectl and
// helm-controller printed against Kubernetes 1.34.
var captured = map[string]string{
	"cel-mixed-helm4":        "VaultSecret shop24/keys update-only [spec.engine] custom invalid[spec.tier]",
	"cel-no-message-kubectl": "VaultSecret keys update-only [spec.region]",
	"webhook-helm4":          "VaultSecret shop25/keys update-only [spec.path] custom",
	"webhook-kubectl":        "VaultSecret shop26/keys update-only [] custom",

	"claim-access-mode-helm3": "PersistentVolumeClaim data update-only [spec] changed[spec.accessModes]",
	"claim-class-helm4":       "PersistentVolumeClaim shop8/data update-only [spec] changed[spec.storageClassName]",
	"claim-empty-class-helm3": "PersistentVolumeClaim data update-only [spec] changed[spec.storageClassName] emptied[spec.storageClassName]",
	"claim-force-helm3":       "PersistentVolumeClaim data update-only [spec] replaced changed[spec.volumeName] emptied[spec.volumeName]",
	"claim-grow-helm3":        "PersistentVolumeClaim data update-only []",
	"claim-grow-kubectl":      "PersistentVolumeClaim shop13/data update-only []",
	"claim-shrink-helm4":      "PersistentVolumeClaim shop14/data update-only [spec.resources.requests.storage]",
	"claim-volume-mode-helm3": "PersistentVolumeClaim data update-only [spec volumeMode] changed[spec.volumeMode]",
	"claim-volume-name-helm3": "PersistentVolumeClaim data update-only [spec] changed[spec.volumeName]",

	"csi-driver-helm3":       "CSIDriver disk.example.com update-only [spec.attachedRequired]",
	"job-force-helm3":        "Job migrate update-only [spec.selector spec.template] replaced invalid[spec.template.metadata.labels] emptied[spec.selector]",
	"on-delete-helm4":        "StatefulSet shop6/db update-only [spec.updateStrategy.rollingUpdate]",
	"pod-helm3":              "Pod shell update-only [spec]",
	"recreate-helm4":         "Deployment shop5/api update-only [spec.strategy.rollingUpdate]",
	"role-ref-helm3":         "RoleBinding app:reader update-only [roleRef]",
	"secret-kubectl":         "Secret token update-only [type data]",
	"selector-and-job-helm3": "Deployment api update-only [spec.selector]; Job migrate update-only [spec.template]",
	"selector-and-job-helm4": "DaemonSet shop3/agent update-only [spec.selector]; Job shop3/migrate update-only [spec.template]",
	"service-class-helm4":    "Service shop1/edge update-only [spec.loadBalancerClass]",
	"service-headless-helm3": "Service web update-only [spec.clusterIPs[0]]",
	"statefulset-helm4":      "StatefulSet shop4/db update-only [spec]",
	"storage-class-kubectl":  "StorageClass quick update-only [provisioner reclaimPolicy]",
	"volume-helm3":           "PersistentVolume disk update-only [spec.persistentvolumesource]",
	"three-services-flux": "Service three-services/exporter update-only [spec.clusterIPs[0]]; " +
		"Service three-services/shell update-only [spec.clusterIPs[0]]; Service three-services/web update-only [spec.clusterIPs[0]]",

	"not-policy-helm3":               "ConfigMap settings denied []",
	"not-quantity-helm3":             "PersistentVolumeClaim data undecodable [patch]",
	"not-quantity-on-create-helm3":   "PersistentVolumeClaim  undecodable []",
	"not-rbac-helm3":                 "Service web unauthorized []",
	"not-recreate-on-create-helm3":   "Deployment api invalid [spec.strategy.rollingUpdate]",
	"not-type-helm4":                 "Deployment shop34/api undecodable []",
	"not-value-says-immutable-helm3": "Service web invalid [spec.ports[0].name]",
	"not-webhook-down-helm3":         "VaultSecret keys webhook-failed []",
	"not-webhook-policy-helm3":       "VaultSecret keys denied []",
}

func readCaptured(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return string(data)
}

// summary puts on one line all that Parse finds.
func summary(text string) string {
	var lines []string
	for _, r := range Parse(text) {
		line := fmt.Sprintf("%s %s %s %v", r.Kind, path.Join(r.Namespace, r.Name), r.Cause, r.Fields)
		note := func(set bool, words ...any) {
			if set {
				line += " " + fmt.Sprint(words...)
			}
		}
		note(r.Custom, "custom")
		note(r.Replaced, "replaced")
		note(r.Hook, "hook")
		note(r.LikelyKind != "", "likely ", r.LikelyKind)
		note(r.AlsoInvalid != nil, "invalid", r.AlsoInvalid)
		note(r.Changed != nil, "changed", r.Changed)
		note(r.Emptied != nil, "emptied", r.Emptied)
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func TestCapturedErrors(t *testing.T) {
	NewWithT(t).Expect(filepath.Glob("testdata/*.txt")).To(HaveLen(len(captured)))
	for name, want := range captured {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(summary(readCaptured(t, name))).To(Equal(want))
		})
	}
}
