package standin

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"
)

// A revision is what the stand-in reads of a record in Helm's storage.
type revision struct {
	Name, Namespace string
	Version         int
	ApplyMethod     string `json:"apply_method"`
	Config          map[string]any
	Chart           struct {
		Metadata struct{ Name, Version, AppVersion string }
	}
	Info struct {
		Status        string
		FirstDeployed metav1.Time `json:"first_deployed"`
		LastDeployed  metav1.Time `json:"last_deployed"`
	}
	digest string
}

// revisions are in ascending order.
type revisions []*revision

func (rs revisions) last() *revision {
	if len(rs) == 0 {
		return nil
	}
	return rs[len(rs)-1]
}

func (rs revisions) find(version int) *revision {
	if i := slices.IndexFunc(rs, func(r *revision) bool { return r.Version == version }); i >= 0 {
		return rs[i]
	}
	return nil
}

func (t *target) revisions(ctx context.Context) (revisions, error) {
	core, err := typedcorev1.NewForConfig(t.config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	secrets, err := core.Secrets(t.storageNamespace).List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + t.name})
	if err != nil {
		return nil, err
	}
	var stored revisions
	for _, secret := range secrets.Items {
		record := secret.Data["release"]
		r := &revision{digest: digest(record)}
		unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(record)))
		if err == nil {
			err = json.NewDecoder(unzipped).Decode(r)
		}
		if err != nil {
			return nil, fmt.Errorf("decoding %s: %w", secret.Name, err)
		}
		stored = append(stored, r)
	}
	slices.SortFunc(stored, func(a, b *revision) int { return a.Version - b.Version })
	return stored, nil
}

func (r *revision) snapshot() *helmv2.Snapshot {
	chart := r.Chart.Metadata
	return &helmv2.Snapshot{
		Name: r.Name, Namespace: r.Namespace, Version: r.Version, Status: r.Info.Status,
		ChartName: chart.Name, ChartVersion: chart.Version, AppVersion: chart.AppVersion,
		Digest: r.digest, ConfigDigest: configDigest(r.Config),
		FirstDeployed: r.Info.FirstDeployed, LastDeployed: r.Info.LastDeployed,
	}
}

// configDigest hashes values as YAML with sorted keys, and no values as no text.
func configDigest(values map[string]any) string {
	if len(values) == 0 {
		return digest(nil)
	}
	text, _ := yaml.Marshal(values) // they came from JSON
	return digest(text)
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// ReleaseName is the name under which Helm stores hr's release. Helm allows 53 characters.
func ReleaseName(hr *helmv2.HelmRelease) string {
	name := hr.GetReleaseName()
	if len(name) <= 53 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", name[:40], sum[:6])
}
