package release

import (
	"context"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Newer is what Helm has stored since a revision.
type Newer struct {
	// Busy is set while a Helm action is running. The controller also sets it while Flux is about to run one.
	Busy bool
	// Upgraded is the newest revision that an upgrade has deployed, if any, and Objects are its manifest.
	Upgraded int
	Objects  []*kube.Object
	// Tried is the newest revision, if that is a failed upgrade. Without a rollback, whatever it applied of TriedObjects is still in place.
	Tried        int
	TriedObjects []*kube.Object
}

// Wants returns an object of the deployed revision, or nil.
func (n Newer) Wants(ref kube.Ref) *kube.Object { return pick(n.Objects, ref) }

// Sent returns an object as Helm last sent it, or nil, and the number of that revision.
func (n Newer) Sent(ref kube.Ref) (*kube.Object, int) {
	if obj := pick(n.TriedObjects, ref); obj != nil {
		return obj, n.Tried
	}
	return n.Wants(ref), n.Upgraded
}

func pick(objects []*kube.Object, ref kube.Ref) *kube.Object {
	if i := slices.IndexFunc(objects, func(obj *kube.Object) bool { return kube.RefTo(obj).ID() == ref.ID() }); i >= 0 {
		return objects[i]
	}
	return nil
}

// Since reads what Helm has stored after a revision.
func Since(ctx context.Context, c client.Reader, ref Ref, revision int) (newer Newer, _ error) {
	h, err := ReadHistory(ctx, c, ref)
	if err != nil {
		return newer, err
	}
	for i, r := range h.records {
		if r.version <= revision {
			break
		}
		newer.Busy = newer.Busy || i == 0 && strings.HasPrefix(r.status(), "pending")
		rev, err := r.read()
		if err != nil {
			return newer, err
		}
		if i == 0 && rev.failed(ref) {
			newer.Tried = r.version
			if newer.TriedObjects, err = Parse(rev.Manifest, ref.Namespace); err != nil {
				return newer, err
			}
		}
		if rev.succeeded() {
			newer.Upgraded = r.version
			newer.Objects, err = Parse(rev.Manifest, ref.Namespace)
			return newer, err
		}
	}
	return newer, nil
}
