package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/policy"
)

// subject is what a command is about.
type subject struct {
	key client.ObjectKey
	policy.Subject
	// named is set if the user named one of them.
	named *v1alpha1.Remediation
}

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

// find reads what an argument names. A bare name is a HelmRelease's before it is a Remediation's.
func (c *cluster) find(ctx context.Context, arg string) (*subject, error) {
	ref, err := parseReference(arg)
	if err != nil {
		return nil, err
	}
	s := &subject{key: client.ObjectKey{Namespace: c.namespace, Name: ref.name}}
	if ref.release {
		if s.Release, err = c.getRelease(ctx, s.key); s.Release != nil || err != nil {
			return s, err
		}
	}
	if !ref.remediation {
		return s, nil
	}
	rem := &v1alpha1.Remediation{}
	switch err := ifNoMatch(c.Client.Get(ctx, s.key, rem), errNoCRD); {
	case err == nil:
		s.named, s.key.Name = rem, rem.Spec.Release
		s.Release, err = c.getRelease(ctx, s.key)
		return s, err
	case ref.release && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || errors.Is(err, errNoCRD)):
		return s, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no Remediation %s in namespace %s", ref.name, c.namespace)
	default:
		return nil, err
	}
}

// lookUp connects, and reads what an argument names with its Remediations.
func (f *clusterFlags) lookUp(cmd *cobra.Command, arg string) (*cluster, *subject, error) {
	c, err := f.connect(cmd, defaultSettings())
	if err != nil {
		return nil, nil, err
	}
	of, err := c.findWithHistory(cmd.Context(), arg)
	return c, of, err
}

// narrow has a command be about the plan of that ID or none, unless the ID is "".
func (h hints) narrow(of *subject, planID string) error {
	rem, current := of.withPlan(planID), of.Current()
	switch {
	case planID == "":
		return nil
	case of.named != nil && of.named.Status.PlanID != planID:
		return fmt.Errorf("%s is the Remediation of plan %s, not of plan %s", of.named.Name, of.named.Status.PlanID, planID)
	case rem != nil:
		of.named = rem
		return nil
	case of.IsOpen(current) && current.Status.PlanID != "":
		return fmt.Errorf("HelmRelease %s has no plan %s, and nothing was changed. Its plan is %s. To see that:\n  %s",
			of.key, planID, current.Status.PlanID, h.command(of.key.Namespace, "status", of.key.Name))
	}
	return fmt.Errorf("HelmRelease %s has no plan %s, and nothing was changed. If the controller has yet to make it, try again", of.key, planID)
}

// withPlan returns the Remediation of a plan, or nil.
func (s *subject) withPlan(planID string) *v1alpha1.Remediation {
	for _, rem := range s.Remediations {
		if rem.Status.PlanID == planID {
			return rem
		}
	}
	return nil
}

// reread returns a release and its Remediations as they are now.
func (c *cluster) reread(ctx context.Context, key client.ObjectKey) (of *subject, err error) {
	of = &subject{key: key}
	if of.Release, err = c.getRelease(ctx, key); err == nil {
		of.Remediations, err = controller.Remediations(ctx, c.Client, key)
	}
	return of, err
}

// findWithHistory also reads the Remediations, which may outlive their release.
func (c *cluster) findWithHistory(ctx context.Context, arg string) (*subject, error) {
	s, err := c.find(ctx, arg)
	if err != nil {
		return nil, err
	}
	if s.Remediations, err = controller.Remediations(ctx, c.Client, s.key); err != nil {
		return nil, ifNoMatch(err, errNoCRD)
	}
	if s.Release == nil && s.current() == nil {
		return nil, c.noSuchRelease(ctx, s.key)
	}
	return s, nil
}

// subjectsIn returns the releases of a namespace, or of all, that have a plan or a failure, and the list that they are from.
func (c *cluster) subjectsIn(ctx context.Context, namespace string) ([]*subject, *helmv2.HelmReleaseList, error) {
	var remediations v1alpha1.RemediationList
	if err := c.Client.List(ctx, &remediations, client.InNamespace(namespace)); err != nil {
		return nil, nil, ifNoMatch(err, errNoCRD)
	}
	releases := &helmv2.HelmReleaseList{}
	if err := c.Client.List(ctx, releases, client.InNamespace(namespace)); err != nil {
		return nil, nil, ifNoMatch(err, errNoFlux)
	}
	all := map[client.ObjectKey]*subject{}
	for i := range releases.Items {
		key := client.ObjectKeyFromObject(&releases.Items[i])
		all[key] = &subject{key: key, Subject: policy.Subject{Release: &releases.Items[i]}}
	}
	slices.SortStableFunc(remediations.Items, func(a, b v1alpha1.Remediation) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	for i := range remediations.Items {
		rem := &remediations.Items[i]
		key := client.ObjectKey{Namespace: rem.Namespace, Name: rem.Spec.Release}
		if all[key] == nil {
			all[key] = &subject{key: key}
		}
		all[key].Remediations = append(all[key].Remediations, rem)
	}
	maps.DeleteFunc(all, func(_ client.ObjectKey, s *subject) bool { return len(s.Remediations) == 0 && !s.IsFailing() })
	return slices.SortedFunc(maps.Values(all), func(a, b *subject) int { return strings.Compare(a.key.String(), b.key.String()) }), releases, nil
}

func (c *cluster) getRelease(ctx context.Context, key client.ObjectKey) (*helmv2.HelmRelease, error) {
	hr := &helmv2.HelmRelease{}
	if err := c.Client.Get(ctx, key, hr); err != nil {
		return nil, client.IgnoreNotFound(ifNoMatch(err, errNoFlux))
	}
	return hr, nil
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

// current returns the Remediation that matters most, or nil.
func (s *subject) current() *v1alpha1.Remediation {
	return cmp.Or(s.named, s.Current())
}

// shown is current, but for an earlier plan's outcome, which says nothing of a new failure.
func (s *subject) shown() *v1alpha1.Remediation {
	if rem := s.current(); s.named != nil || !s.IsFailing() || s.IsOpen(rem) {
		return rem
	}
	return nil
}

// needsApproval tells a plan that waits for a person from one that is allowed, and waits for something else.
func (s *subject) needsApproval(rem *v1alpha1.Remediation) bool {
	return rem.Status.Phase == v1alpha1.PhaseAwaitingApproval && !controller.DiagnosesOnly(rem) && s.MayStart(rem, time.Now()).NeedsApproval()
}
