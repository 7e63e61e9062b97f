//go:build e2e

// Package release installs what make release wrote, from a registry. Only make test-release runs it.
package release

import (
	"os"
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// Unlike a topic, this starts with no controller in the cluster and none of its images on the node.
func TestMain(m *testing.M) {
	utilruntime.Must(v1alpha1.AddToScheme(harness.Scheme))
	utilruntime.Must(os.Setenv("E2E_NO_CONTROLLER", "1"))
	os.Exit(harness.Main(m))
}
