package step

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Need is a permission that a remedy will use.
type Need = authorizationv1.ResourceAttributes

// Needs lists verbs on a resource such as "pods", "pods/log" or "deployments.apps/scale".
func Needs(namespace, resource string, verbs ...string) []Need {
	resource, subresource, _ := strings.Cut(resource, "/")
	parsed := schema.ParseGroupResource(resource)
	needs := make([]Need, len(verbs))
	for i, verb := range verbs {
		needs[i] = Need{
			Namespace: namespace, Verb: verb, Group: parsed.Group, Resource: parsed.Resource, Subresource: subresource,
		}
	}
	return needs
}

// Missing returns, in words, the needs that the client's identity is not allowed.
func Missing(ctx context.Context, c client.Writer, needs []Need) ([]string, error) {
	var missing []string
	asked := map[Need]bool{}
	for _, need := range needs {
		if asked[need] {
			continue
		}
		asked[need] = true
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &need
		if err := c.Create(ctx, review); err != nil {
			return nil, fmt.Errorf("checking permissions: %w", err)
		}
		if review.Status.Allowed {
			continue
		}
		text := need.Verb + " " + schema.GroupResource{Group: need.Group, Resource: need.Resource}.String()
		if need.Subresource != "" {
			text += "/" + need.Subresource
		}
		if need.Namespace != "" {
			text += " in " + need.Namespace
		}
		missing = append(missing, text)
	}
	return missing, nil
}
