//go:build e2e

package migration

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// The writer's image stands in for an older release's, which has no mover program either.
func TestImageWithoutTheMoverFailsBeforeTheStop(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{})
	f.OwnController(func(o *controller.Options) { o.Mover.Image = harness.WriterImage })
	before := f.StartOwnMigration(provisioner.Shared, "1Gi", nil)
	f.ExpectFailedSafely(before, "Image "+harness.WriterImage+" must hold the program helm-remediator-mover", "--mover-image")
	f.Expect(f.Story()).NotTo(ContainElement(HavePrefix(v1alpha1.ReasonConsumerStopped)))
}
