// Package apitest runs tests against a real etcd, kube-apiserver and kube-controller-manager, with stand-ins for a
// node, a provisioner and Flux. It needs no root. No container runs, and pods have no logs.
//
//	func TestMain(m *testing.M) { apitest.Main(m) }
//
//	func TestPodOutlivesItsDeployment(t *testing.T) {
//		t.Parallel()
//		ns := apitest.New(t)
//		release := ns.Install(oldYAML)
//		release.FailUpgrade(newYAML)
//		resume := ns.Pause(apitest.Shutdown, apitest.Labelled("app", "web"))
//
//		// Run a step or a reconcile with ns.Client or ns.Config, and assert.
//
//		resume()
//		ns.Eventually("the old pod to go", func(g Gomega) {
//			g.Expect(ns.Pods(apitest.Labelled("app", "web"))).To(BeEmpty())
//		})
//		release.Retry()
//	}
//
// The control plane starts on first use, once no other test process has one. Functions end the test on an error, so
// call them from the test's own goroutine.
package apitest

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Scheme knows the built-in kinds, Flux's and ours.
var Scheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, helmv2.AddToScheme, kustomizev1.AddToScheme, sourcev1.AddToScheme,
		snapshotv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}()

var (
	plane     controlPlane
	startOnce = sync.OnceValue(plane.start)
	inMain    bool
)

// Main runs the tests, and then stops the control plane if one of them has started it. The package may ask for more of
// kube-controller-manager's controllers, by name.
func Main(m *testing.M, controllers ...string) {
	inMain = true
	kubernetesControllers = append(kubernetesControllers, controllers...)
	// These tests mostly wait, so more of them run at once than there are CPUs. The command line still wins.
	utilruntime.Must(flag.Set("test.parallel", "16"))
	code := m.Run()
	if err := plane.stop(); err != nil {
		fmt.Fprintln(os.Stderr, "Stopping the control plane:", err)
		code = 1
	}
	os.Exit(code)
}

func need(t testing.TB) {
	t.Helper()
	if !inMain {
		t.Fatal("call apitest.Main from this package's TestMain")
	}
	if err := startOnce(); err != nil {
		t.Fatal("starting the control plane: ", err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
