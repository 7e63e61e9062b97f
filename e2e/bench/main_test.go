//go:build e2e

// Package bench measures downtime and scale beside their baselines.
package bench

import (
	"testing"
	"time"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

func TestMain(m *testing.M) {
	// Measurements need a finer grain than tests do.
	harness.LoadPause, harness.PollInterval = 20*time.Millisecond, 100*time.Millisecond
	fixture.Main(m)
}
