// Package synthetic writes releases with no Helm run, for tests that need many.
package synthetic

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// Release writes what Flux and Helm would for one release: the HelmRelease, Helm's records and the objects.
// Revision 3 is deployed, and revision 4 is the upgrade that fails.
type Release struct {
	HR      *helmv2.HelmRelease
	refusal string
}

const deployed = 3

// New returns a release that is not yet in the cluster.
func New(namespace, name string, edits ...harness.Edit) *Release {
	hr := &helmv2.HelmRelease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{
			harness.HelmLabel:                  string(harness.NoHelm),
			"kustomize.toolkit.fluxcd.io/name": "units", "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
		}},
		Spec: helmv2.HelmReleaseSpec{
			ChartRef: &helmv2.CrossNamespaceSourceReference{Kind: "OCIRepository", Name: name},
			Interval: metav1.Duration{Duration: time.Hour},
			Values:   values,
		},
	}
	for _, edit := range edits {
		edit(hr)
	}
	return &Release{HR: hr}
}

// values are about 3 KiB.
var values = func() *apiextensionsv1.JSON {
	var components []string
	for i := range 12 {
		components = append(components, fmt.Sprintf(`"component%d": {"replicas": 2, "logLevel": "info",
			"image": {"repository": "registry.example.com/platform/component", "tag": "v1.24.3"},
			"resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
			"nodeSelector": {"kubernetes.io/os": "linux"}}`, i))
	}
	return &apiextensionsv1.JSON{Raw: []byte("{" + strings.Join(components, ",") + "}")}
}()

// As returns a client that writes as this field manager.
func As(manager string) client.Client { return client.WithFieldOwner(harness.Client, manager) }

// Install creates the HelmRelease as Ready, with the record of its deployed revision.
func (r *Release) Install(ctx context.Context) error {
	if err := As("kustomize-controller").Create(ctx, r.HR); err != nil {
		return err
	}
	return errors.Join(r.store(ctx, deployed, "deployed", "Upgrade complete"), r.MarkReady(ctx))
}

// AttemptUpgrade creates the live objects, and stores a failed revision with the server's own words for two refusals.
func (r *Release) AttemptUpgrade(ctx context.Context) error {
	helm, upgraded := As("helm-controller"), r.Objects(true)
	var refusals []string
	for i, object := range r.Objects(false) {
		live, err := r.owned(object)
		if err != nil {
			return err
		}
		if err := helm.Create(ctx, live); err != nil {
			return err
		}
		if upgraded[i].body == object.body {
			continue
		}
		want, err := r.owned(upgraded[i])
		if err != nil {
			return err
		}
		if err = helm.Patch(ctx, want, client.Merge, client.DryRunAll); !apierrors.IsInvalid(err) {
			return errors.Join(fmt.Errorf("the change to %s is not refused as invalid", object.name), err)
		}
		refusals = append(refusals, fmt.Sprintf("cannot patch %q with kind %s: %v", object.name, object.kind, err))
	}
	r.refusal = strings.Join(refusals, " && ")
	return errors.Join(r.store(ctx, 1, "superseded", "Install complete"), r.store(ctx, 2, "superseded", "Upgrade complete"),
		r.store(ctx, deployed+1, "failed", fmt.Sprintf("Upgrade %q failed: %s", r.HR.Name, r.refusal)))
}

func (r *Release) owned(object Object) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{}
	err := yaml.Unmarshal([]byte(r.document(object)), u)
	u.SetAnnotations(map[string]string{"meta.helm.sh/release-name": r.HR.Name, "meta.helm.sh/release-namespace": r.HR.Namespace})
	return u, err
}

func chartVersion(revision int) string { return fmt.Sprintf("1.%d.0", revision) }

// chartFiles stand for a chart's files, which make up most of a record.
var chartFiles = []byte(rand.String(16 << 10))

func (r *Release) store(ctx context.Context, revision int, status, description string) error {
	type object = map[string]any
	var manifest strings.Builder
	for _, o := range r.Objects(revision > deployed) {
		manifest.WriteString("---\n" + r.document(o))
	}
	var record bytes.Buffer
	zipped := gzip.NewWriter(&record)
	err := json.NewEncoder(zipped).Encode(object{
		"name": r.HR.Name, "namespace": r.HR.Namespace, "version": revision, "manifest": manifest.String(), "config": values,
		"info": object{"status": status, "description": description},
		"chart": object{
			"metadata":  object{"name": "unit", "version": chartVersion(revision), "dependencies": []object{{"name": "common"}}},
			"templates": []object{{"name": "templates/all.yaml", "data": chartFiles}},
		},
	})
	if err := errors.Join(err, zipped.Close()); err != nil {
		return err
	}
	return As("helm-controller").Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.HR.Namespace, Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", r.HR.Name, revision),
			Labels: map[string]string{"owner": "helm", "name": r.HR.Name, "status": status, "version": strconv.Itoa(revision)},
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, record.Bytes())},
	})
}

// MarkReady writes the status of a release on its deployed revision.
func (r *Release) MarkReady(ctx context.Context) error {
	r.resetStatus(deployed, "deployed")
	for _, condition := range []string{meta.ReadyCondition, helmv2.ReleasedCondition} {
		conditions.MarkTrue(r.HR, condition, helmv2.UpgradeSucceededReason, "Helm upgrade succeeded for release %s/%s.v%d with chart unit@%s",
			r.HR.Namespace, r.HR.Name, deployed, chartVersion(deployed))
	}
	return As("helm-controller").Status().Update(ctx, r.HR)
}

// MarkFailed writes the status of a release that has stalled on its upgrade.
func (r *Release) MarkFailed(ctx context.Context) error {
	r.resetStatus(deployed+1, "failed")
	r.HR.Status.Failures, r.HR.Status.UpgradeFailures = 1, 1
	for _, condition := range []string{meta.ReadyCondition, helmv2.ReleasedCondition} {
		conditions.MarkFalse(r.HR, condition, helmv2.UpgradeFailedReason, "Helm upgrade failed for release %s/%s with chart unit@%s: %s",
			r.HR.Namespace, r.HR.Name, chartVersion(deployed+1), r.refusal)
	}
	conditions.MarkStalled(r.HR, "RetriesExceeded", "Failed to upgrade after 1 attempt(s)")
	return As("helm-controller").Status().Update(ctx, r.HR)
}

func (r *Release) resetStatus(latest int, outcome string) {
	hr := r.HR
	digest := func(of ...any) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, of...))) }
	hr.Status = helmv2.HelmReleaseStatus{
		ObservedGeneration: hr.Generation, LastAttemptedGeneration: hr.Generation, StorageNamespace: hr.Namespace,
		LastAttemptedRevision: chartVersion(latest), LastAttemptedConfigDigest: digest(hr.Name),
		LastAttemptedReleaseAction: helmv2.ReleaseActionUpgrade, Inventory: &helmv2.ResourceInventory{},
	}
	for revision := latest; revision > 0; revision-- {
		hr.Status.History = append(hr.Status.History, &helmv2.Snapshot{
			Name: hr.Name, Namespace: hr.Namespace, Version: revision, ChartName: "unit", ChartVersion: chartVersion(revision),
			Status: cmp.Or(map[int]string{latest: outcome, deployed: "deployed"}[revision], "superseded"),
			Digest: digest(hr.Name, revision), ConfigDigest: digest(hr.Name), OCIDigest: digest(revision),
			FirstDeployed: hr.CreationTimestamp, LastDeployed: hr.CreationTimestamp,
		})
	}
	for _, object := range r.Objects(false) {
		kind := schema.FromAPIVersionAndKind(object.apiVersion, object.kind)
		hr.Status.Inventory.Entries = append(hr.Status.Inventory.Entries, helmv2.ResourceRef{
			ID: strings.Join([]string{hr.Namespace, object.name, kind.Group, kind.Kind}, "_"), Version: kind.Version,
		})
	}
}
