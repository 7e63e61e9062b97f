package harness

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Repository is a GitRepository whose artifacts the test serves, with a Kustomization of the same name.
type Repository struct {
	Key client.ObjectKey

	t       testing.TB
	commits int
}

// NewRepository creates the GitRepository. The Kustomization is left to the caller.
func NewRepository(t testing.TB, namespace, name string) *Repository {
	t.Helper()
	source := &sourcev1.GitRepository{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	source.Spec.URL, source.Spec.Interval.Duration = "https://git.invalid/"+name, interval
	must(t, Client.Create(t.Context(), source))
	return &Repository{Key: client.ObjectKeyFromObject(source), t: t}
}

// Kustomization is its YAML, with further entries of spec, which must hold an interval.
func (r *Repository) Kustomization(spec string) string {
	return fmt.Sprintf(`apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: %[1]s}
spec: {sourceRef: {kind: GitRepository, name: %[1]s}, path: ./units, prune: true, targetNamespace: %[2]s, %[3]s}
`, r.Key.Name, r.Key.Namespace, spec)
}

// Commit makes the manifests the next revision.
func (r *Repository) Commit(manifests ...string) {
	r.t.Helper()
	archive, err := pack("units", map[string][]byte{"all.yaml": []byte(strings.Join(manifests, "\n---\n"))})
	must(r.t, err)
	source := &sourcev1.GitRepository{}
	must(r.t, Client.Get(r.t.Context(), r.Key, source))
	r.commits++
	source.Status.ObservedGeneration, source.Status.Artifact = source.Generation, store(r.t, r.Key.Namespace+"_git", r.revision(), archive)
	conditions.MarkTrue(source, meta.ReadyCondition, meta.SucceededReason, "stored artifact")
	must(r.t, Client.Status().Update(r.t.Context(), source))
}

func (r *Repository) revision() string { return fmt.Sprintf("main@sha1:%040d", r.commits) }

// ReconcileConstantly asks the Kustomization for another reconcile about twice a second, until the test ends. Unlike a
// shorter interval, this can begin at any time without changing the Kustomization's spec.
func (r *Repository) ReconcileConstantly() {
	var asking sync.WaitGroup
	r.t.Cleanup(asking.Wait)
	asking.Go(func() {
		wait.UntilWithContext(r.t.Context(), func(ctx context.Context) {
			if err := r.requestReconcile(ctx); err != nil && ctx.Err() == nil {
				r.t.Errorf("asking Kustomization %s to reconcile: %v", r.Key, err)
			}
		}, 250*time.Millisecond)
	})
}

// requestReconcile asks only once the last request has been handled, so that the Kustomization rests between reconciles
// even on a busy machine.
func (r *Repository) requestReconcile(ctx context.Context) error {
	k := &kustomizev1.Kustomization{}
	if err := Client.Get(ctx, r.Key, k); err != nil || k.Status.LastHandledReconcileAt != k.Annotations[meta.ReconcileRequestAnnotation] {
		return err
	}
	time.Sleep(250 * time.Millisecond)
	before := k.DeepCopy()
	metav1.SetMetaDataAnnotation(&k.ObjectMeta, meta.ReconcileRequestAnnotation, time.Now().Format(time.RFC3339Nano))
	return Client.Patch(ctx, k, client.MergeFrom(before))
}

// WaitReconciled waits until the Kustomization has handled a request that ReconcileConstantly makes from now on.
func (r *Repository) WaitReconciled() {
	r.t.Helper()
	now := time.Now()
	Eventually(r.t, "Kustomization "+r.Key.Name+" to reconcile", func(g gomega.Gomega) {
		var k kustomizev1.Kustomization
		g.Expect(Client.Get(r.t.Context(), r.Key, &k)).To(gomega.Succeed())
		g.Expect(time.Parse(time.RFC3339Nano, k.Status.LastHandledReconcileAt)).To(gomega.BeTemporally(">", now))
	})
}

// WaitApplied waits until the Kustomization is Ready on the last commit.
func (r *Repository) WaitApplied() {
	r.t.Helper()
	Eventually(r.t, "Kustomization "+r.Key.Name+" to apply the commit", func(g gomega.Gomega) {
		var k kustomizev1.Kustomization
		g.Expect(Client.Get(r.t.Context(), r.Key, &k)).To(gomega.Succeed())
		g.Expect(k.Status.LastAppliedRevision).To(gomega.Equal(r.revision()), conditions.GetMessage(&k, meta.ReadyCondition))
	})
}
