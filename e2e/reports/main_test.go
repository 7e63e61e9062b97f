//go:build e2e

// Package reports measures what status says about stalls that were rebuilt from public reports.
package reports

import (
	"os"
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

var wanted = os.Getenv("HELM_CONTROLLER_BIN") != "" && os.Getenv("E2E_REPORTS") == "1"

func TestMain(m *testing.M) {
	if wanted {
		fixture.Main(m)
	} else {
		m.Run() // What is not skipped needs no cluster.
	}
}
