//go:build e2e

// Package migration tests the move of a claim: its consumers, faults of the storage, and the backups.
package migration

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
