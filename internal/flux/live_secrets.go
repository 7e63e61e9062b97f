package flux

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/listing"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// LiveSecrets reads the Secrets that a chart may have looked up.
type LiveSecrets struct {
	// Reader must have no more rights than Helm or the user who sees the output, because the text that gets masked reveals what a Secret holds.
	client.Reader
	// Share and Now may be left out.
	Share listing.Share
	Now   time.Time
}

// secretListing is what a namespace's Secrets held at one resource version.
type secretListing struct {
	version string
	values  *mask.Set
}

// excludeRecords leaves out Helm's release Secrets and our snapshots, which are large and hold nothing that a chart could use.
var excludeRecords = fields.ParseSelectorOrDie("type!=helm.sh/release.v1,type!=helm-remediator.dev/snapshot.v1")

const (
	// bytesPerObject makes large values count against the room for shared listings.
	bytesPerObject = 4 << 10
	// secretsLife only frees the memory. A listing does not age, because what counts is what the Secrets held at the render.
	secretsLife = 10 * time.Minute
)

func (s LiveSecrets) learnOne(ctx context.Context, m *mask.Mask, key client.ObjectKey) error {
	var secret corev1.Secret
	err := s.Get(ctx, key, &secret)
	values, _ := valuesOf(secret)
	m.Add(values...)
	return client.IgnoreNotFound(err)
}

// learnAll learns a namespace's Secrets, as they were at some point after Helm's last render. A neighbour's listing will do if it is
// newer than the record of that render. It must also be newer than Flux's last word, because a render that fails leaves no record.
func (s LiveSecrets) learnAll(ctx context.Context, m *mask.Mask, namespace, recordVersion string, reported time.Time) error {
	if shared := listing.Find[secretListing](s.Share, namespace, reported, s.Now); shared != nil {
		if order, err := resourceversion.CompareResourceVersion(shared.version, recordVersion); err == nil && order >= 0 {
			m.Include(namespace, shared.values)
			return nil
		}
	}
	var secrets corev1.SecretList
	if err := s.List(ctx, &secrets, client.InNamespace(namespace), client.MatchingFieldsSelector{Selector: excludeRecords}); err != nil {
		return client.IgnoreNotFound(err)
	}
	values, bytes := valuesOf(secrets.Items...)
	found := secretListing{secrets.ResourceVersion, mask.SetOf(values...)}
	m.Include(namespace, found.values)
	// Even a short list is worth sharing, since the server has read the records that it leaves out.
	listing.Offer(s.Share, listing.Terms{Namespace: namespace, Begun: s.Now, Life: secretsLife, Size: 1 + len(secrets.Items) + bytes/bytesPerObject}, found)
	return nil
}

func valuesOf(secrets ...corev1.Secret) (values []string, bytes int) {
	for _, secret := range secrets {
		for _, value := range secret.Data {
			values, bytes = append(values, string(value)), bytes+len(value)
		}
	}
	return values, bytes
}
