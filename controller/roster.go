package controller

import (
	"context"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/inspect"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// roster reads a release's Remediations from the API server. For a list, that server reads all of the namespace's, so the roster
// goes by the names that it knows. The cache may lack one, so it lists before a plan starts, and if the release tells of another plan.
type roster struct {
	// names are those of the last read, and those that the cache has shown or that we have created since.
	names sets.Set[string]
	// doubted has the next read made by a list.
	doubted bool
	// approvals are those that the release had when they last led to a list.
	approvals [2]string
}

func (r *roster) note(name string) {
	if r.names == nil {
		r.names = sets.Set[string]{}
	}
	r.names.Insert(name)
}

// read returns the Remediations of a release, which is nil if it is gone. The oldest comes first.
func (r *roster) read(ctx context.Context, c client.Reader, key client.ObjectKey, hr *helmv2.HelmRelease) (all []*v1alpha1.Remediation, _ error) {
	if r.doubted {
		return r.list(ctx, c, key)
	}
	for _, name := range sets.List(r.names) {
		rem := &v1alpha1.Remediation{}
		if _, err := kube.Find(ctx, c, key.Namespace, name, rem); err != nil {
			return nil, err
		}
		if rem.Labels[v1alpha1.ReleaseLabel] == key.Name && rem.Spec.Release == key.Name {
			all = append(all, rem)
		} else {
			r.names.Delete(name)
		}
	}
	inspect.SortByAge(all)
	if hr != nil && mayHaveOthers(policy.Subject{Release: hr, Remediations: all}) {
		return r.list(ctx, c, key)
	}
	// The approved plan may have stayed behind in another shard, and its approval must lapse all the same.
	if hr != nil && approvalsOf(hr) != r.approvals && !slices.ContainsFunc(all, func(rem *v1alpha1.Remediation) bool { return policy.Approves(hr, rem.Status.PlanID) }) {
		all, err := r.list(ctx, c, key)
		if err == nil {
			r.approvals = approvalsOf(hr)
		}
		return all, err
	}
	return all, nil
}

func (r *roster) list(ctx context.Context, c client.Reader, key client.ObjectKey) ([]*v1alpha1.Remediation, error) {
	all, err := inspect.Remediations(ctx, c, key)
	if err != nil {
		return nil, err
	}
	r.names, r.doubted = nil, false
	for _, rem := range all {
		r.note(rem.Name)
	}
	return all, nil
}

// mayHaveOthers reports whether the pass could change something for lack of a Remediation: take off its marks,
// follow a move beside it, or drop a request that is meant for it.
func mayHaveOthers(known policy.Subject) bool {
	hr := known.Release
	if running := known.Running(); running != nil {
		return flux.Holder(hr) != "" && flux.Holder(hr) != running.Name
	}
	return flux.IsMarked(hr) || flux.KeepsCopy(hr) && !slices.ContainsFunc(known.Remediations, policy.KeepsCopy) ||
		len(policy.MovesToFollow(hr)) > 0 || controllerutil.ContainsFinalizer(hr, v1alpha1.MovingFinalizer) ||
		policy.RetryRequest(hr) != "" || policy.RestoreRequest(hr) != ""
}

// isComplete reports whether a list shows no Remediation that this pass has missed. If it does, the next pass has that one too.
func (r *roster) isComplete(ctx context.Context, c client.Reader, key client.ObjectKey) (bool, error) {
	known := r.names
	_, err := r.list(ctx, c, key)
	return err == nil && known.IsSuperset(r.names), err
}
