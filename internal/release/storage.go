// Package release reads Helm's storage, and dry-runs objects as Helm would send them. It never writes.
package release

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// These limits bound what is read. Helm's Secret holds 1 MiB, and real charts compress about tenfold.
const (
	maxRecordSize = 64 << 20
	// MaxManifestSize bounds a rendered manifest.
	MaxManifestSize = 32 << 20
)

// UnusableError says why Helm's storage does not show what the release should become. Waiting will not cure it.
type UnusableError string

func (e UnusableError) Error() string { return string(e) }

// revision is the part of Helm's release record that we read. Helm 3's own types drop apply_method,
// and its driver decompresses without a limit.
type revision struct {
	Manifest    string `json:"manifest"`
	ApplyMethod string `json:"apply_method"`
	Info        struct {
		Description  string `json:"description"`
		LastDeployed string `json:"last_deployed"`
	} `json:"info"`
	Chart struct {
		Metadata struct {
			Version string `json:"version"`
		} `json:"metadata"`
	} `json:"chart"`
	Hooks []Hook `json:"hooks"`
}

// record is a stored revision, decoded on first use.
type record struct {
	secret  *corev1.Secret
	version int
	decoded *revision
}

// History is Helm's records of one release, as one read of its storage has found them.
type History struct {
	ref Ref
	// records are sorted newest first.
	records []*record
	// parsed has the objects of each manifest that has been parsed. If it is nil, none are kept.
	parsed map[manifestKey][]*kube.Object
}

type manifestKey struct{ text, namespace string }

// ReadHistory lists Helm's storage.
func ReadHistory(ctx context.Context, c client.Reader, ref Ref) (*History, error) {
	var secrets corev1.SecretList
	if err := c.List(ctx, &secrets, client.InNamespace(ref.StorageNamespace),
		client.MatchingLabels{"owner": "helm", "name": ref.Name}); err != nil {
		return nil, fmt.Errorf("reading Helm's storage: %w", err)
	}
	var records []*record
	for i := range secrets.Items {
		if version, err := strconv.Atoi(secrets.Items[i].Labels["version"]); err == nil {
			records = append(records, &record{secret: &secrets.Items[i], version: version})
		}
	}
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(b.version, a.version) })
	return &History{ref: ref, records: records}, nil
}

// NoHistory returns the History of a release that is not installed.
func NoHistory(ref Ref) *History { return &History{ref: ref} }

// For returns the History for a Ref. It reads Helm's storage only if h is nil, or holds another release's records.
func (h *History) For(ctx context.Context, c client.Reader, ref Ref) (*History, error) {
	if h == nil || h.ref.Name != ref.Name || h.ref.StorageNamespace != ref.StorageNamespace {
		return ReadHistory(ctx, c, ref)
	}
	return &History{ref, h.records, h.parsed}, nil
}

// parse returns objects that the caller may change. Parsing is most of a plan's work, and each retry and rollback repeats a manifest.
func (h *History) parse(manifest string) (objects []*kube.Object, err error) {
	if h.parsed == nil {
		return Parse(manifest, h.ref.Namespace)
	}
	key := manifestKey{manifest, h.ref.Namespace}
	if h.parsed[key] == nil {
		if h.parsed[key], err = Parse(manifest, h.ref.Namespace); err != nil {
			return nil, err
		}
	}
	for _, obj := range h.parsed[key] {
		objects = append(objects, obj.DeepCopy())
	}
	return objects, nil
}

func (r *record) status() string { return r.secret.Labels["status"] }

func (r *record) isDeployed() bool { return r.status() == "deployed" }

func (r *record) read() (*revision, error) {
	if r.decoded == nil {
		decoded := &revision{}
		if err := r.decode(decoded); err != nil {
			return nil, err
		}
		r.decoded = decoded
	}
	return r.decoded, nil
}

func (r *record) decode(into any) error {
	if err := decode(r.secret.Data["release"], into); err != nil {
		return UnusableError(fmt.Sprintf("Helm's record %s/%s cannot be read: %v", r.secret.Namespace, r.secret.Name, err))
	}
	return nil
}

func decode(stored []byte, into any) error {
	data, err := base64.StdEncoding.AppendDecode(nil, stored)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		if data, err = Gunzip(data); err != nil {
			return err
		}
	}
	if json.Unmarshal(data, into) != nil {
		// The decoder's own words may quote the record, which holds Secrets.
		return UnusableError("it is not a Helm release in JSON")
	}
	return nil
}

// Gunzip decompresses stored data that a tenant may have written, up to a limit.
func Gunzip(compressed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	// Measuring the size first keeps a decompression bomb from taking any memory.
	size, err := io.Copy(io.Discard, io.LimitReader(reader, maxRecordSize+1))
	if err != nil {
		return nil, err
	}
	if size > maxRecordSize {
		return nil, fmt.Errorf("it decompresses to more than the limit of %d MiB", maxRecordSize>>20)
	}
	if err := reader.Reset(bytes.NewReader(compressed)); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(reader, data)
	return data, err
}
