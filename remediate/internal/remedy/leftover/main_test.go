package leftover_test

import (
	"testing"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
)

func TestMain(m *testing.M) { apitest.Main(m) }
