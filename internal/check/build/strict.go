package build

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/name"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	strictGate = regexp.MustCompile(`StrictPostBuildSubstitutions=(\w+)`)
	// strictSince is the version of kustomize-controller from which that feature gate is on by default.
	strictSince = semver.MustParse("1.9.0-0")
)

// AllowsUndefined reports whether the cluster's kustomize-controllers are all known to fill in an undefined variable as empty.
func AllowsUndefined(ctx context.Context, c client.Reader) bool {
	var all appsv1.DeploymentList
	if c.List(ctx, &all, client.MatchingLabels{"app.kubernetes.io/component": "kustomize-controller"}) != nil {
		return false
	}
	allows := false
	for _, deployment := range all.Items {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			image, _, _ := strings.Cut(container.Image, "@")
			tag, err := name.NewTag(image)
			if err != nil || !strings.HasSuffix(tag.RepositoryStr(), "kustomize-controller") {
				continue
			}
			version, err := semver.NewVersion(tag.TagStr())
			strict := err != nil || !version.LessThan(strictSince)
			for _, gate := range strictGate.FindAllStringSubmatch(strings.Join(container.Args, " "), -1) {
				strict, _ = strconv.ParseBool(gate[1])
			}
			if strict {
				return false
			}
			allows = true
		}
	}
	return allows
}
