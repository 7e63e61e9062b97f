package release

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Storage reads a release's History once, so that all who share it go by the same revisions.
type Storage struct {
	// Known are revisions that are likely to be stored. With them, the records are read by name, and otherwise by a list,
	// for which the API server reads every Secret of the namespace. Leave them out for a look that a change depends on.
	Known []int

	history *History
}

// Read returns the History. It makes requests only the first time.
func (s *Storage) Read(ctx context.Context, c client.Reader, ref Ref) (*History, error) {
	if s.history == nil && len(s.Known) > 0 {
		var err error
		if s.history, err = readByName(ctx, c, ref, s.Known); err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("reading Helm's storage: %w", err)
		}
	}
	history, err := s.history.For(ctx, c, ref)
	if s.history = history; history != nil && history.parsed == nil {
		history.parsed = map[manifestKey][]*kube.Object{}
	}
	return history, err
}

// Refresh has the History read again, unless it is evident that Helm has stored no revision since.
func (s *Storage) Refresh(ctx context.Context, c client.Reader) {
	if h := s.history; h != nil && !h.isNewest(ctx, c) {
		s.history = nil
	}
}

func (h *History) isNewest(ctx context.Context, c client.Reader) bool {
	if len(h.records) == 0 {
		return false
	}
	newest := h.records[0]
	if next, err := readRecord(ctx, c, h.ref, newest.version+1); next != nil || err != nil {
		return false
	}
	// After an uninstall, the numbers begin again.
	same, _ := readRecord(ctx, c, h.ref, newest.version)
	return same != nil && same.secret.UID == newest.secret.UID
}

// DeployedRevision returns the deployed revision's number, or 0 if that has not been read.
func (s *Storage) DeployedRevision() int {
	if s.history == nil || !s.history.hasDeployed() {
		return 0
	}
	return s.history.base().version
}

func (h *History) hasDeployed() bool { return slices.ContainsFunc(h.records, (*record).isDeployed) }

// readByName returns nil if only a list can tell what is stored.
//
// Helm numbers each revision after the one before, and prunes the oldest first, but spares the deployed one. So its storage
// holds a run of revisions without a gap, and perhaps one below it that is deployed, or was until the last revision.
func readByName(ctx context.Context, c client.Reader, ref Ref, known []int) (*History, error) {
	h, start := &History{ref: ref}, slices.Max(known)
	for version := start; ; version++ {
		r, err := readRecord(ctx, c, ref, version)
		if err != nil || r == nil && version == start {
			return nil, err
		} else if r == nil {
			break
		}
		h.records = slices.Insert(h.records, 0, r)
	}
	// A record below the start also shows that nothing above the start has been pruned.
	version := start - 1
	for ; version > 0 && !h.suffices(); version-- {
		r, err := readRecord(ctx, c, ref, version)
		if err != nil {
			return nil, err
		} else if r == nil {
			break
		}
		h.records = append(h.records, r)
	}
	for _, older := range slices.Backward(slices.Compact(slices.Sorted(slices.Values(known)))) {
		if older >= version || older < 1 || h.suffices() {
			continue
		}
		if r, err := readRecord(ctx, c, ref, older); err != nil {
			return nil, err
		} else if r != nil {
			h.records = append(h.records, r)
		}
	}
	// A deployed revision with no neighbour may lie below a gap.
	if alone := len(h.records) == 1; version > 0 && !h.hasDeployed() || alone && h.hasDeployed() {
		return nil, nil
	}
	return h, nil
}

// suffices reports whether no older record is of any use.
func (h *History) suffices() bool {
	if len(h.records) < maxRenders || !h.hasDeployed() {
		return false
	}
	outcome, err := h.lastOutcome()
	return outcome != nil || err != nil
}

// readRecord returns nil unless a list of the release's records would have that revision.
func readRecord(ctx context.Context, c client.Reader, ref Ref, version int) (*record, error) {
	secret := &corev1.Secret{}
	_, err := kube.Find(ctx, c, ref.StorageNamespace, fmt.Sprintf("sh.helm.release.v1.%s.v%d", ref.Name, version), secret)
	if labels := secret.Labels; err != nil || labels["owner"] != "helm" || labels["name"] != ref.Name || labels["version"] != strconv.Itoa(version) {
		return nil, err
	}
	return &record{secret: secret, version: version}, nil
}
