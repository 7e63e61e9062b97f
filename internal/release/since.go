package release

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Newer is what Helm has stored since a revision.
type Newer struct {
	// Pending is set while a Helm action is running.
	Pending bool
	// Upgraded is the newest revision that an upgrade has deployed, if any, and Objects are its manifest.
	Upgraded int
	Objects  []*unstructured.Unstructured
	// Tried is the newest revision, if that is a failed upgrade. Without a rollback, whatever it applied of TriedObjects is still in place.
	Tried        int
	TriedObjects []*unstructured.Unstructured
}

// Since reads what Helm has stored after a revision.
func Since(ctx context.Context, c client.Reader, ref Ref, revision int) (newer Newer, _ error) {
	records, err := history(ctx, c, ref)
	for i, r := range records {
		if r.version <= revision {
			break
		}
		newer.Pending = newer.Pending || i == 0 && strings.HasPrefix(r.status(), "pending")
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
	return newer, err
}
