package check_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
	"github.com/helm-remediator/helm-remediator/internal/access"
	"github.com/helm-remediator/helm-remediator/internal/check/build"
	"github.com/helm-remediator/helm-remediator/internal/check/input"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

type files = gitserver.Files

// repository is a Git repository that a stand-in for kustomize-controller has applied once. Its Kustomization "root" has the folder "root".
// In its files, NS stands for the site's namespace.
type repository struct {
	*site
	git      *gitserver.Repository
	flux     client.Client
	revision string
}

// kustomization returns one for the folder of its own name. The spec may set fields again.
func kustomization(name, spec string) string {
	if !strings.Contains(spec, "prune:") {
		spec += ", prune: true"
	}
	if !strings.Contains(spec, "path:") {
		spec += ", path: " + name
	}
	return fmt.Sprintf("---\n{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: %s}, "+
		"spec: {interval: 1h, targetNamespace: NS, sourceRef: {kind: GitRepository, name: fleet}, %s}}\n", name, strings.TrimPrefix(spec, ", "))
}

// app is the HelmRelease that Install has made.
var app = helmRelease("interval: 1h0m0s")

func (s *site) inGit(first files) *repository {
	r := &repository{site: s, git: gitserver.New(s.t).Repository("fleet")}
	var err error
	r.flux, err = client.New(s.Config, client.Options{Scheme: access.Scheme})
	s.Expect(err).NotTo(HaveOccurred())
	r.revision = "main@sha1:" + r.git.Commit(r.placed(first))
	s.Create(fmt.Sprintf("{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: fleet}, spec: {interval: 1h, url: '%s', ref: {branch: main}}}\n", r.git.URL()) +
		strings.ReplaceAll(kustomization("root", ""), "NS", s.Name))
	source := apitest.Get[sourcev1.GitRepository](s.Namespace, "fleet")
	source.Status.Artifact = &meta.Artifact{Path: "p", URL: "http://source.invalid/p", Revision: r.revision, Digest: "sha256:" + strings.Repeat("0", 64), LastUpdateTime: metav1.Now()}
	s.Expect(r.flux.Status().Update(s.t.Context(), source)).To(Succeed())
	r.apply(r.git.Clone(), "root")
	return r
}

func (r *repository) placed(given files) files {
	all := files{}
	for name, text := range given {
		all[name] = strings.ReplaceAll(text, "NS", r.Name)
	}
	return all
}

// apply applies a Kustomization, and then those that it has made.
func (r *repository) apply(dir, name string) {
	ctx, k := r.t.Context(), &kustomizev1.Kustomization{}
	r.Expect(r.flux.Get(ctx, client.ObjectKey{Namespace: r.Name, Name: name}, k)).To(Succeed())
	variables, err := build.Variables(ctx, r.flux, k, &mask.Mask{})
	r.Expect(err).NotTo(HaveOccurred())
	built, err := build.Run(ctx, k, dir, variables, nil)
	r.Expect(err).NotTo(HaveOccurred())
	k.Status = kustomizev1.KustomizationStatus{ObservedGeneration: k.Generation, LastAppliedRevision: r.revision, Inventory: &kustomizev1.ResourceInventory{Entries: []kustomizev1.ResourceRef{}}}
	for _, obj := range built.Objects {
		if build.IsEncrypted(k, obj) {
			delete(obj.Object, "sops")
			obj.Object["stringData"], built.Digest = map[string]any{"values.yaml": "{}"}, "sha256:decrypted"
		}
		r.Expect(r.flux.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("kustomize-controller"), client.ForceOwnership)).To(Succeed())
		k.Status.Inventory.Entries = append(k.Status.Inventory.Entries, kustomizev1.ResourceRef{ID: object.UnstructuredToObjMetadata(obj).String(), Version: obj.GroupVersionKind().Version})
	}
	k.Status.History.Upsert(built.Digest, time.Now(), 0, meta.ReconciliationSucceededReason, nil)
	conditions.MarkTrue(k, meta.ReadyCondition, meta.ReconciliationSucceededReason, "applied")
	k.ResourceVersion = ""
	r.Expect(r.flux.Status().Patch(ctx, k, client.Merge)).To(Succeed())
	for _, obj := range built.Objects {
		if input.IDOf(obj).Kind == input.Kustomizations && obj.GetName() != name {
			r.apply(dir, obj.GetName())
		}
	}
}

// checkout returns a clone with changed files. An empty one is as good as removed.
func (r *repository) checkout(changed files) string {
	dir := r.git.Clone()
	gitserver.Write(r.t, dir, r.placed(changed))
	return dir
}

func (r *repository) check(changed files, flags ...string) result {
	answer := r.run("", append([]string{"check", "--checkout", r.checkout(changed)}, flags...)...)
	answer.Out, answer.Err = strings.ReplaceAll(answer.Out, r.Name, "NS"), strings.ReplaceAll(answer.Err, r.Name, "NS")
	return answer
}

type commitDocument struct {
	Kustomizations, Releases []struct {
		Name, Release, PlanID string
		Unchanged, Removed    bool
		Pruned                []string
	}
}

func (r *repository) document(changed files, flags ...string) (all commitDocument) {
	answer := r.check(changed, append(flags, "-o", "json")...)
	r.Expect(json.Unmarshal([]byte(answer.Out), &all)).To(Succeed(), "%+v", answer)
	return all
}
