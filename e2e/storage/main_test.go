//go:build e2e

// Package storage tests on several nodes with a CSI driver: that they behave as real ones do, and migrations there.
package storage

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
