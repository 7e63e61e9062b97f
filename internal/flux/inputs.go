package flux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/chartutil"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-logr/logr"
	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Outdated says how the chart or the values differ from those of Flux's last attempt, or returns "". Both can change
// with no write to the HelmRelease, and Flux looks at neither while the release is suspended or stalled. An error means
// that they could not be compared.
func Outdated(ctx context.Context, c client.Client, hr *helmv2.HelmRelease) (string, error) {
	revision, updated, err := sourceRevision(ctx, c, hr)
	if err != nil {
		return "", err
	}
	if !wasAttempted(hr, revision) {
		return fmt.Sprintf("the chart has changed since Flux's last attempt, from %s to %s", hr.Status.LastAttemptedRevision, revision), nil
	}
	if isNewerWithoutDigest(hr, revision, updated) {
		return fmt.Sprintf("the chart's artifact %s is newer than Helm's last revision, and has no digest by which Flux would tell (only --force has it try that)", revision), nil
	}
	if hr.Status.LastAttemptedConfigDigest == "" {
		return "", nil
	}
	values, err := chartutil.ChartValuesFromReferences(ctx, logr.Discard(), c, hr.Namespace, hr.GetValues(), hr.Spec.ValuesFrom...)
	if err != nil {
		// The library's error is dropped, because it may quote a Secret.
		return "", errors.New("the values of spec.valuesFrom cannot be read")
	}
	if !chartutil.VerifyValues(digest.Digest(hr.Status.LastAttemptedConfigDigest), values) {
		return "the values have changed since Flux's last attempt", nil
	}
	return "", nil
}

// AttemptedInputs returns a digest of the chart's revision and the values of Flux's last attempt.
func AttemptedInputs(hr *helmv2.HelmRelease) string {
	return digest.FromString(kube.JSON([]string{hr.Status.LastAttemptedRevision, hr.Status.LastAttemptedRevisionDigest, hr.Status.LastAttemptedConfigDigest})).String()
}

// AskToReconcile has Flux look at a release that has stalled. The request is the same until Flux has attempted other inputs.
func AskToReconcile(hr *helmv2.HelmRelease, token string) {
	if conditions.IsStalled(hr) {
		metav1.SetMetaDataAnnotation(&hr.ObjectMeta, meta.ReconcileRequestAnnotation, token+"-"+digest.Digest(AttemptedInputs(hr)).Encoded()[:12])
	}
}

// SourceOf names the object that serves the release's chart. The key is empty until Flux has made the HelmChart of spec.chart.
func SourceOf(hr *helmv2.HelmRelease) (kind string, key client.ObjectKey) {
	if ref := hr.Spec.ChartRef; ref != nil {
		return ref.Kind, client.ObjectKey{Namespace: cmp.Or(ref.Namespace, hr.Namespace), Name: ref.Name}
	}
	key.Namespace, key.Name = hr.Status.GetHelmChart()
	return sourcev1.HelmChartKind, key
}

// sourceRevision returns the revision of the chart source's artifact, and when it was last updated. It reads whichever
// API version the cluster serves, since all versions have the same artifact fields.
func sourceRevision(ctx context.Context, c client.Client, hr *helmv2.HelmRelease) (revision string, updated time.Time, _ error) {
	kind, key := SourceOf(hr)
	source := &kube.Object{}
	mapping, err := c.RESTMapper().RESTMapping(schema.GroupKind{Group: sourcev1.GroupVersion.Group, Kind: kind})
	if err == nil {
		source.SetGroupVersionKind(mapping.GroupVersionKind)
		err = c.Get(ctx, key, source)
	}
	if err != nil {
		return "", updated, fmt.Errorf("%s %s cannot be read: %w", kind, key, err)
	}
	revision = kube.Text(source, "status.artifact.revision")
	if observed, ok := kube.Value(source, "status.observedGeneration").(int64); revision == "" || ok && observed != source.GetGeneration() {
		return "", updated, fmt.Errorf("%s %s has no artifact for its latest spec", kind, key)
	}
	// An artifact without a valid time gets the zero time, and so counts as old.
	updated, _ = time.Parse(time.RFC3339, kube.Text(source, "status.artifact.lastUpdateTime"))
	return revision, updated, nil
}

// isNewerWithoutDigest reports whether an ExternalArtifact may be newer than Flux's last attempt. Flux records no
// digest for some of them, so only the times can be compared.
func isNewerWithoutDigest(hr *helmv2.HelmRelease, revision string, updated time.Time) bool {
	kind, _ := SourceOf(hr)
	if kind != sourcev1.ExternalArtifactKind || hr.Status.LastAttemptedRevisionDigest != "" || isSameVersion(revision, hr.Status.LastAttemptedRevision) {
		return false
	}
	// If Helm stored no revision for an attempt, only the Released condition has its time.
	last, released := hr.Status.History.Latest(), conditions.GetLastTransitionTime(hr, helmv2.ReleasedCondition)
	return last != nil && updated.After(last.LastDeployed.Time) && (released == nil || updated.After(released.Time))
}

// isSameVersion ignores a leading "v", because a registry may offer one chart both with and without it.
func isSameVersion(a, b string) bool { return strings.TrimPrefix(a, "v") == strings.TrimPrefix(b, "v") }

// wasAttempted reports whether Flux's last attempt used this revision of the source.
func wasAttempted(hr *helmv2.HelmRelease, revision string) bool {
	if kind, _ := SourceOf(hr); kind == sourcev1.HelmChartKind {
		return isSameVersion(revision, hr.Status.LastAttemptedRevision)
	}
	// For other sources Flux records only the digest, which ends the revision. If it has recorded none, any revision matches.
	return strings.HasSuffix(revision, hr.Status.LastAttemptedRevisionDigest)
}
