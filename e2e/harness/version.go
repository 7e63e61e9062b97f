package harness

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
)

// KubernetesSince reports whether the cluster has at least this version, such as 1.30.
func KubernetesSince(t testing.TB, least string) bool {
	t.Helper()
	info, err := discovery.NewDiscoveryClientForConfigOrDie(Config).ServerVersion()
	must(t, err)
	return version.MustParse(info.GitVersion).AtLeast(version.MustParse(least))
}
