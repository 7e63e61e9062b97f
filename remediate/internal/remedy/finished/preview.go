package finished

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// foreseeHooks finds the old objects that would be in the way of a previewed upgrade's hooks. Its blockers are those of detectHook.
func foreseeHooks(ctx context.Context, d *remedy.Draft) (findings remedy.Findings, _ error) {
	serverSide := d.Target.Method == release.ServerSideApply
	for _, h := range d.Target.Hooks {
		// Helm never deletes a definition that is a hook.
		if len(h.Due) == 0 || h.Name == "" || h.IsDeletedBeforeCreation() && h.Kind != kube.Definitions.Kind {
			continue
		}
		ref := kube.RefTo(h.Proposed.Want)
		if !serverSide && (len(h.Due) > 1 && !h.IsDeletedOn("succeeded") || !h.IsDueFirst() && d.Holds(ref)) {
			findings.Problemf("Helm would create %s twice, and the second time, as a hook, it would exist already. %s", ref, remedy.HookAdvice)
			continue
		}
		live, err := ref.Get(ctx, d.Client)
		switch {
		case apierrors.IsForbidden(err):
			findings.Unchecked = append(findings.Unchecked, fmt.Sprintf(
				"The hook %s is not checked: an old one would be in its way, and this account may not look for it. Give the account get on that kind.", ref))
			continue
		case err != nil && !meta.IsNoMatchError(err):
			return findings, err
		case live == nil, !h.IsDueFirst() && isDropped(d, live):
			continue
		}
		if serverSide && !hasFailed(live) {
			if err := release.DryRunHook(ctx, d.Client, h.Proposed.Want); apierrors.IsForbidden(err) {
				findings.Unchecked = append(findings.Unchecked, fmt.Sprintf("The hook %s exists, and its update is not checked: %v", ref, kube.Redact(ref.Kind, err)))
				continue
			} else if err != nil && !kube.IsAnswer(err) && !apierrors.IsConflict(err) {
				return findings, err
			} else if kube.NamedPaths(err) == nil && !apierrors.IsConflict(err) {
				continue
			}
		}
		if h.Due[0] == release.TestEvent {
			findings.Problemf("The release's test would fail, because Helm cannot create the hook %s while an old one exists: delete that. %s", ref, remedy.HookAdvice)
		} else if b := hookBlocker(d, &findings, h, live); b != nil {
			b.Turn = remedy.AfterManifest
			if h.IsDueFirst() {
				b.Turn = remedy.BeforeManifest
			}
			findings.Blockers = append(findings.Blockers, b)
		}
	}
	return findings, nil
}

// isDropped reports whether the upgrade deletes an object of the manifest.
func isDropped(d *remedy.Draft, live *kube.Object) bool {
	return !release.IsKeptInUpgrade(live) && slices.ContainsFunc(d.Target.Dropped, func(old *kube.Object) bool {
		return kube.RefTo(old).Is(kube.RefTo(live)) && old.GetName() == live.GetName() && (live.GetNamespace() == "" || old.GetNamespace() == live.GetNamespace())
	})
}
