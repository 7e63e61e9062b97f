package kube

import (
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Need is a permission that a remedy will use.
type Need struct {
	on                Ref
	subresource, verb string
}

// Needs returns the permissions to use some verbs on the Ref's kind, in its namespace.
func (r Ref) Needs(verbs ...string) []Need { return r.NeedsOn("", verbs...) }

// NeedsOn is Needs for a subresource.
func (r Ref) NeedsOn(subresource string, verbs ...string) []Need {
	needs := make([]Need, len(verbs))
	for i, verb := range verbs {
		needs[i] = Need{r.Named(""), subresource, verb}
	}
	return needs
}

// Missing describes the permissions that the client's identity lacks.
func Missing(ctx context.Context, c client.Client, needs []Need) ([]string, error) {
	var missing []string
	asked := map[Need]bool{}
	for _, need := range needs {
		if asked[need] {
			continue
		}
		asked[need] = true
		resource, err := need.on.Resource(c.RESTMapper())
		if err != nil {
			return nil, fmt.Errorf("checking permissions: %w", err)
		}
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: need.on.Namespace, Verb: need.verb, Group: resource.Group, Resource: resource.Resource, Subresource: need.subresource,
		}
		if err := c.Create(ctx, review); err != nil {
			return nil, fmt.Errorf("checking permissions: %w", err)
		}
		if review.Status.Allowed {
			continue
		}
		text := need.verb + " " + resource.GroupResource().String()
		if need.subresource != "" {
			text += "/" + need.subresource
		}
		if need.on.Namespace != "" {
			text += " in " + need.on.Namespace
		}
		missing = append(missing, text)
	}
	return missing, nil
}
