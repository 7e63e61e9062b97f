//go:build e2e

// Package e2e tests the controller on a real cluster. Run it with make test-e2e.
package e2e

import (
	"os"
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// shardLabel hides a release from the deployed controller, for tests that run their own or need none.
const shardLabel = "sharding.fluxcd.io/key"

// controllerArgs are added to those in config/default.
var controllerArgs = []string{"--watch-label-selector=!" + shardLabel}

func TestMain(m *testing.M) {
	utilruntime.Must(v1alpha1.AddToScheme(harness.Scheme))
	os.Exit(harness.Main(m, controllerArgs...))
}
