package object

import (
	"bytes"
	"context"
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// secretImpact refuses to replace a password or an encryption key with a newly generated one. Only the failed upgrade has preserved it so far.
func secretImpact(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	live, target := kube.As[corev1.Secret](b.Live), kube.As[corev1.Secret](b.Target)
	// A mutable TLS Secret is exempt, since many charts renew their certificate at each upgrade.
	renewed := target.Type == corev1.SecretTypeTLS && !orZero(live.Immutable)
	if given, generates := d.Target.Generates(); generates && !renewed {
		if keys := regenerated(live.Data, target.Data, given); len(keys) > 0 {
			if used, err := isUsed(ctx, d, b); err != nil {
				return "", err
			} else if !used {
				return contentsImpact(secretsOf)(ctx, d, b)
			}
			return "", step.Failf("the Secret would lose the value of %s for one that the chart seems to generate, since it is in neither the chart nor its values: "+
				"have the chart read the live value with lookup, or set it in the values. "+
				"If the old value may go, delete the Secret and run flux reconcile helmrelease --reset --force", kube.Shorten(strings.Join(keys, ", "), 200))
		}
	}
	return contentsImpact(secretsOf)(ctx, d, b)
}

// isUsed reports whether anything may depend on a Secret's values.
// That can be a pod, or an object of the chart that names the Secret, such as an operator's resource.
func isUsed(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (bool, error) {
	for _, obj := range d.Target.Objects {
		for path, text := range mask.Leaves(obj.Want.Object) {
			if (text == b.Name || text == b.Namespace+"/"+b.Name) && path != ".metadata.name" && !strings.HasPrefix(path, ".metadata.labels") {
				return true, nil
			}
		}
	}
	var pods corev1.PodList
	if err := d.Client.List(ctx, &pods, client.InNamespace(b.Namespace)); kube.IsAnswer(err) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return slices.Contains(secretsOf(&pod.Spec), b.Name) }), nil
}

// regenerated returns the keys whose values would be replaced by generated ones, under the same key or a new one.
func regenerated(live, target map[string][]byte, given []byte) (keys []string) {
	madeUp := func(value []byte, besides map[string][]byte) bool {
		return !comesFrom(value, append(slices.Collect(maps.Values(besides)), given))
	}
	var added bool
	for key, value := range target {
		added = added || live[key] == nil && madeUp(value, live)
	}
	for _, key := range slices.Sorted(maps.Keys(live)) {
		value, stays := target[key]
		if len(live[key]) > 0 && (stays && madeUp(value, live) || !stays && added && madeUp(live[key], target)) {
			keys = append(keys, key)
		}
	}
	return keys
}

var (
	// word matches a run of text up to where a template may have joined two texts, as in a URL, or up to a character that JSON escapes.
	word    = regexp.MustCompile(`[^\x00-\x20"'<>&\\:;,=@/?{}._-]+`)
	encoded = regexp.MustCompile(`[A-Za-z0-9+/]{4,}=*`)
	// salted matches a password hash from htpasswd or bcrypt. It differs at each render, so replacing it loses nothing.
	salted    = regexp.MustCompile(`\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}`)
	printable = regexp.MustCompile(`^[ -~\s]+$`)
)

// comesFrom reports whether a value can be put together from the sources' words, in base64 too.
func comesFrom(value []byte, sources [][]byte) bool {
	known := func(text []byte) bool {
		return slices.ContainsFunc(sources, func(source []byte) bool { return bytes.Contains(source, text) })
	}
	if known(value) || known(base64.StdEncoding.AppendEncode(nil, value)) {
		return true
	}
	value = encoded.ReplaceAllFunc(salted.ReplaceAll(value, nil), func(text []byte) []byte {
		if plain, err := base64.StdEncoding.AppendDecode(nil, text); err == nil && printable.Match(plain) && comesFrom(plain, sources) {
			return nil
		}
		return text
	})
	return !slices.ContainsFunc(word.FindAll(value, -1), func(text []byte) bool { return !known(text) })
}
