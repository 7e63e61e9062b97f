//go:build e2e

package schedules

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }
