package schedules

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/e2e/harness"
)

// A revision is one of Helm's records. It is read here, so that no fault of the product's reader can hide another.
type revision struct {
	number   int
	deployed bool
	objects  map[ref]*object
}

// revisionsOf returns the oldest first.
func revisionsOf(ctx context.Context, r *harness.Release) (revisions []revision, err error) {
	var secrets corev1.SecretList
	if err := r.Client.List(ctx, &secrets, client.InNamespace(r.Namespace), client.MatchingLabels{"owner": "helm", "name": r.Name}); err != nil {
		return nil, err
	}
	for _, secret := range secrets.Items {
		var record struct {
			Version  int
			Manifest string
			Info     struct{ Status string }
		}
		if err := unzipJSON(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])), &record); err != nil {
			return nil, err
		}
		objects, err := objectsIn(record.Manifest)
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, revision{record.Version, record.Info.Status == "deployed" || record.Info.Status == "superseded", objects})
	}
	slices.SortFunc(revisions, func(a, b revision) int { return a.number - b.number })
	return revisions, nil
}

func unzipJSON(zipped io.Reader, into any) error {
	plain, err := gzip.NewReader(zipped)
	if err != nil {
		return err
	}
	return json.NewDecoder(plain).Decode(into)
}

func objectsIn(manifest string) (map[ref]*object, error) {
	objects := map[ref]*object{}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		o := &object{}
		if err := decoder.Decode(o); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if o.Object != nil {
			objects[ref{o.GetKind(), o.GetName()}] = o
		}
	}
}
