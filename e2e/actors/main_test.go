//go:build e2e

// Package actors tests plans that others interrupt, what is then put back, and recovery by hand.
package actors

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
