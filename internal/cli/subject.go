package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

// reference is an argument: NAME, or KIND/NAME as kubectl takes and prints it.
type reference struct {
	name                 string
	release, remediation bool
}

func parseReference(arg string) (reference, error) {
	ref := reference{name: arg, release: true, remediation: true}
	if kind, name, found := strings.Cut(arg, "/"); found {
		kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
		ref = reference{
			name:        name,
			release:     slices.Contains([]string{"hr", "helmrelease", "helmreleases"}, kind),
			remediation: slices.Contains([]string{"rem", "remediation", "remediations"}, kind),
		}
	}
	if !ref.release && !ref.remediation || len(validation.IsDNS1123Subdomain(ref.name)) > 0 {
		return ref, fmt.Errorf("%q is not NAME, helmrelease/NAME or remediation/NAME. A namespace goes after -n", arg)
	}
	return ref, nil
}

// find reads what an argument names. A bare name is taken for a HelmRelease first, and then for a Remediation.
func (c *cluster) find(ctx context.Context, arg string) (*plans.Subject, error) {
	ref, err := parseReference(arg)
	if err != nil {
		return nil, err
	}
	s := &plans.Subject{Key: client.ObjectKey{Namespace: c.namespace, Name: ref.name}}
	if ref.release {
		if s.Release, err = c.plans.Release(ctx, s.Key); s.Release != nil || err != nil {
			return s, err
		}
	}
	if !ref.remediation {
		return s, nil
	}
	rem := &v1alpha1.Remediation{}
	switch err := plans.IfNoMatch(c.Client.Get(ctx, s.Key, rem), plans.ErrNoCRD); {
	case err == nil:
		s.Named, s.Key.Name = rem, rem.Spec.Release
		s.Release, err = c.plans.Release(ctx, s.Key)
		return s, err
	case ref.release && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || errors.Is(err, plans.ErrNoCRD)):
		return s, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no Remediation %s in namespace %s", ref.name, c.namespace)
	default:
		return nil, err
	}
}

// findWithHistory also reads the Remediations, which may outlive their release.
func (c *cluster) findWithHistory(ctx context.Context, arg string) (*plans.Subject, error) {
	s, err := c.find(ctx, arg)
	if err != nil {
		return nil, err
	}
	if err := c.plans.ReadRemediations(ctx, s); err != nil {
		return nil, err
	}
	if s.Release == nil && s.Chosen() == nil {
		return nil, c.noSuchRelease(ctx, s.Key)
	}
	return s, nil
}

// noSuchRelease looks in other namespaces, since a HelmRelease is often not beside its objects.
func (c *cluster) noSuchRelease(ctx context.Context, key client.ObjectKey) error {
	missing := fmt.Errorf("there is no HelmRelease %s in namespace %s", key.Name, key.Namespace)
	var list helmv2.HelmReleaseList
	if c.Client.List(ctx, &list, client.MatchingFields{"metadata.name": key.Name}) != nil || len(list.Items) == 0 {
		return missing
	}
	var flags []string
	for _, hr := range list.Items[:min(len(list.Items), 5)] {
		flags = append(flags, "-n "+hr.Namespace)
	}
	return fmt.Errorf("%w. Try %s", missing, strings.Join(flags, " or "))
}
