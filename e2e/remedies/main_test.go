//go:build e2e

// Package remedies tests each remedy, the plans that combine them, and what stays Blocked.
package remedies

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
