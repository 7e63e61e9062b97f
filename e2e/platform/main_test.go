//go:build e2e

// Package platform tests identities, fleets, the install, the command line and the harness itself.
package platform

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
