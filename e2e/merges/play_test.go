package merges

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

const (
	// patience bounds a wait for Flux, which all cases share.
	patience = 4 * time.Minute
	// planning bounds the wait for a plan. The controller makes none for some failures.
	planning     = 30 * time.Second
	pollInterval = 200 * time.Millisecond
)

// A play is one case in the cluster.
type play struct {
	*rig
	t          *testing.T
	namespaces []string
}

// play installs a world, checks its pull request, merges that, and judges the report.
func (r *rig) play(t *testing.T, d *draft) *judgement {
	git := gitserver.New(t)
	charts := &publisher{t, git, r.helmDir, map[string]*gitserver.Repository{}, map[[2]string]bool{}}
	charts.publish(d.world)
	base := d.render(git.URL, r.helmURL)
	for _, change := range d.changes {
		change()
	}
	charts.publish(d.world)
	head := d.render(git.URL, r.helmURL)

	origin := git.Repository(d.name)
	origin.Commit(base.files)
	origin.Git("switch", "--quiet", "--create", "proposal")
	commit := origin.Replace(head.files)
	origin.Git("switch", "--quiet", "main")
	p, j := &play{r, t, sets.List(base.used.Union(head.used))}, &judgement{}
	t.Cleanup(func() {
		if t.Failed() || len(j.alarms) > 0 {
			t.Logf("The pull request:\n%s", origin.Git("diff", "--unified=30", commit+"^", commit))
		}
		p.quieten()
	})

	j.before = p.install(d.system(), base.bootstrap)
	j.report = r.check(t, origin.Clone("--branch=proposal"))
	origin.Git("merge", "--quiet", "--ff-only", "proposal")
	p.request(find[*sourcev1.GitRepository](j.before, d.system(), "fleet"))
	p.rest(func(s state) bool {
		return strings.HasSuffix(find[*sourcev1.GitRepository](s, d.system(), "fleet").Status.Artifact.Revision, commit)
	})
	j.after, j.restless = p.settle()
	j.plans = p.plans(j.after, j.report)
	j.judge()
	return j
}

func (p *play) install(namespace string, bootstrap []object) state {
	must(p.t, p.Client.Create(p.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	for _, obj := range bootstrap {
		applied := &unstructured.Unstructured{Object: obj}
		must(p.t, p.Client.Apply(p.t.Context(), client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("kustomize-controller")))
	}
	isUnwell := func(obj conditions.Getter) bool { return !conditions.IsReady(obj) }
	s := p.rest(func(s state) bool { return len(all[*kustomizev1.Kustomization](s)) > 0 })
	if slices.ContainsFunc(all[conditions.Getter](s), isUnwell) {
		s, _ = p.settle()
	}
	if slices.ContainsFunc(all[conditions.Getter](s), isUnwell) {
		p.t.Fatalf("the repository cannot be installed:\n%s", s)
	}
	return s
}

// rest waits until no controller has work left. The cache tells when to look, and the API server has to agree with it.
func (p *play) rest(reached func(state) bool) (s state) {
	var why string
	err := wait.PollUntilContextTimeout(p.t.Context(), pollInterval, patience, true, func(ctx context.Context) (_ bool, err error) {
		var seen []string
		for _, from := range []client.Reader{p.cache, p.Client} {
			if s, err = read(ctx, from, p.namespaces); err != nil {
				return false, err
			}
			if why = s.unrest(); why != "" || !reached(s) {
				return false, nil
			}
			seen = append(seen, s.fingerprint())
		}
		return seen[0] == seen[1], nil
	})
	if err != nil {
		p.t.Fatalf("the cluster does not come to rest: %v: %s\n%s", err, why, s)
	}
	return s
}

// settle lets intervals pass, by asking for a reconcile of everything, until one of them has changed nothing.
// That never happens where two HelmReleases fight over one release.
func (p *play) settle() (s state, restless bool) {
	s = p.rest(func(state) bool { return true })
	for range 6 {
		for _, obj := range all[conditions.Getter](s) {
			switch obj.(type) {
			case *sourcev1.GitRepository, *sourcev1.HelmRepository:
				// Nothing changes on their servers after the merge.
			default:
				p.request(obj)
			}
		}
		before := s.fingerprint()
		if s = p.rest(func(state) bool { return true }); s.fingerprint() == before {
			return s, false
		}
	}
	return s, true
}

func (p *play) request(obj client.Object) {
	must(p.t, p.patch(obj, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, meta.ReconcileRequestAnnotation, time.Now().Format(time.RFC3339Nano))))
}

func (p *play) patch(obj client.Object, text string) error {
	patch := client.RawPatch(types.MergePatchType, []byte(text))
	return client.IgnoreNotFound(p.Client.Patch(context.Background(), obj.DeepCopyObject().(client.Object), patch, client.FieldOwner("flux")))
}

// plans waits for the controller's plan for each release that Helm has failed to upgrade. A plan that differs from the report
// is given time, since it may be for an attempt that Flux has made with half of the commit.
func (p *play) plans(s state, r *report) map[string]*v1alpha1.Remediation {
	plans := map[string]*v1alpha1.Remediation{}
	for _, hr := range all[*helmv2.HelmRelease](s) {
		if !hasFailed(hr) || !conditions.IsFalse(hr, helmv2.ReleasedCondition) {
			continue
		}
		said := entryFor(r.Releases, keyOf(hr))
		err := wait.PollUntilContextTimeout(p.t.Context(), pollInterval, planning, true, func(ctx context.Context) (bool, error) {
			var list v1alpha1.RemediationList
			err := p.cache.List(ctx, &list, client.InNamespace(hr.Namespace))
			i := slices.IndexFunc(list.Items, func(plan v1alpha1.Remediation) bool {
				return plan.Spec.Release == hr.Name && plan.Status.Phase != "" && !plan.Status.Phase.Finished()
			})
			if delete(plans, keyOf(hr)); i < 0 {
				// Flux does not count a failure that has left no revision, such as that of a template.
				return hr.Status.UpgradeFailures+hr.Status.InstallFailures == 0 && said.Verdict != "Repairable", err
			}
			plan := &list.Items[i]
			plans[keyOf(hr)] = plan
			return plan.Status.PlanID == said.PlanID || said.PlanID == "" || said.Verdict != "Repairable" && plan.Status.Phase == v1alpha1.PhaseBlocked, nil
		})
		if !wait.Interrupted(err) {
			must(p.t, err)
		}
	}
	return plans
}

// quieten ends the retries, which would take CPU time from the later cases.
func (p *play) quieten() {
	s, err := read(context.Background(), p.cache, p.namespaces)
	must(p.t, err)
	for _, obj := range all[conditions.Getter](s) {
		if hasFailed(obj) {
			must(p.t, p.patch(obj, `{"spec": {"suspend": true}}`))
		}
	}
}
