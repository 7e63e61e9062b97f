package apitest

import (
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/standin"
)

// OwnFlags hands a release to the helm-controller of its namespace's SetFlags. Until that is called, none serves it.
func OwnFlags(hr *helmv2.HelmRelease) {
	metav1.SetMetaDataLabel(&hr.ObjectMeta, standin.FlagsLabel, hr.Namespace)
}

// SetFlags gives those releases a stand-in for helm-controller's Deployment with these arguments, in place of any earlier one.
func (n *Namespace) SetFlags(args ...string) {
	n.t.Helper()
	n.RemoveFlags()
	shard := standin.Shard(n.Name, args...)
	must(n.t, n.Client.Create(n.t.Context(), shard))
	n.t.Cleanup(n.RemoveFlags)
}

// RemoveFlags deletes that Deployment.
func (n *Namespace) RemoveFlags() {
	n.t.Helper()
	must(n.t, client.IgnoreNotFound(n.Client.Delete(context.Background(), standin.Shard(n.Name))))
}
