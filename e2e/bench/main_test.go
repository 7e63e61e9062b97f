//go:build e2e

// Package bench measures downtime and scale beside their baselines.
package bench

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
