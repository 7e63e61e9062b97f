package apitest

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	deployed   = "deployed"
	failed     = "failed"
	superseded = "superseded"
)

// record is a revision in Helm's storage, without the chart's files.
type record struct {
	Name        string         `json:"name"`
	Namespace   string         `json:"namespace"`
	Version     int            `json:"version"`
	Manifest    string         `json:"manifest"`
	ApplyMethod string         `json:"apply_method,omitempty"`
	Config      map[string]any `json:"config,omitempty"`
	Hooks       []any          `json:"hooks,omitempty"`
	Info        struct {
		Status        string      `json:"status"`
		Description   string      `json:"description"`
		FirstDeployed metav1.Time `json:"first_deployed"`
		LastDeployed  metav1.Time `json:"last_deployed"`
	} `json:"info"`
	Chart struct {
		Metadata struct {
			Name    string `json:"name"`
			Version string `json:"version"`
		} `json:"metadata"`
	} `json:"chart"`
}

// records returns the release's revisions, newest first.
func (r *Release) records() (records []*record) {
	r.t.Helper()
	var secrets corev1.SecretList
	must(r.t, r.flux.List(r.t.Context(), &secrets, client.InNamespace(r.Key.Namespace), client.MatchingLabels{"owner": "helm", "name": r.Key.Name}))
	for _, secret := range secrets.Items {
		unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
		must(r.t, err)
		rec := &record{}
		must(r.t, json.NewDecoder(unzipped).Decode(rec))
		records = append(records, rec)
	}
	slices.SortFunc(records, func(a, b *record) int { return b.Version - a.Version })
	return records
}

func (r *Release) secretOf(rec *record) *corev1.Secret {
	r.t.Helper()
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	must(r.t, errors.Join(json.NewEncoder(zipped).Encode(rec), zipped.Close()))
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: rec.Namespace, Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", rec.Name, rec.Version),
			Labels: map[string]string{"owner": "helm", "name": rec.Name, "status": rec.Info.Status, "version": strconv.Itoa(rec.Version)},
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, data.Bytes())},
	}
}
