package harness

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/e2e/standin"
)

// Helm is the way in which a release is applied.
type Helm string

// Under a real helm-controller with Helm 4, Helm3 means client-side apply. Under one with Helm 3,
// tests of Helm4 are skipped.
const (
	Helm3  Helm = standin.Helm3
	Helm4  Helm = standin.Helm4
	NoHelm Helm = standin.Ignore // nothing reconciles the release
)

// HelmLabel holds a HelmRelease's Helm.
const HelmLabel = standin.Label

// realHelm is the Helm of the helm-controller in HELM_CONTROLLER_BIN, and empty under the stand-in.
var realHelm Helm

// ForEachHelm runs test as the parallel subtests helm3 and helm4. With -short it runs one, which the test's name picks.
func ForEachHelm(t *testing.T, test func(t *testing.T, helm Helm)) {
	t.Helper()
	helms := []Helm{Helm3, Helm4}
	if testing.Short() {
		helms = []Helm{helms[crc32.ChecksumIEEE([]byte(t.Name()))%2]}
	}
	for _, helm := range helms {
		t.Run(string(helm), func(t *testing.T) {
			t.Parallel()
			test(t, helm)
		})
	}
}

// choose makes hr use this Helm.
func (h Helm) choose(hr *helmv2.HelmRelease) {
	Label(HelmLabel, string(h))(hr)
	if h == Helm3 && realHelm == Helm4 {
		hr.Spec.Install.ServerSideApply = new(false)
		hr.Spec.Upgrade.ServerSideApply = helmv2.ServerSideApplyDisabled
	}
}

func startHelmController(ctx context.Context, mgr ctrl.Manager) error {
	program := os.Getenv("HELM_CONTROLLER_BIN")
	if program == "" {
		return standin.Setup(mgr, "/run/stand-in/plugins")
	}
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return fmt.Errorf("HELM_CONTROLLER_BIN must be the absolute path of a helm-controller: %w", err)
	}
	realHelm = Helm3
	if slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == "helm.sh/helm/v4" }) {
		realHelm = Helm4
	}
	args := []string{
		"--concurrent=32", "--min-retry-delay=100ms", "--max-retry-delay=10s", "--requeue-dependency=1s",
		"--watch-label-selector=" + HelmLabel + " notin (" + string(NoHelm) + ")", "--feature-gates=ObjectLevelWorkloadIdentity=true",
	}
	if os.Getenv("NOTIFICATION_CONTROLLER_BIN") != "" {
		args = append(args, "--events-addr="+EventsAddr)
	}
	return startReal(ctx, "helm-controller", program, args...)
}

// HelmControllerShard creates a stand-in for one of helm-controller's Deployments, and returns the edit that hands a release to it.
// What acts on the release does not have these flags.
func HelmControllerShard(t testing.TB, name string, args ...string) Edit {
	t.Helper()
	shard := standin.Shard(name, args...)
	must(t, Client.Create(t.Context(), shard))
	t.Cleanup(func() { must(t, Client.Delete(context.Background(), shard)) })
	return Label(standin.FlagsLabel, name)
}
