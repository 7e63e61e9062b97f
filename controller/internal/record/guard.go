package record

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// A controller can stall at any moment, and wake after another has finished its plan. So each write for a plan first looks
// whether the Remediation is as this pass knows it. The look comes after the step has read its object, and a patch or a delete
// names the version that was read, so a stall between the look and the write is caught too.

// isCurrent fails with a conflict if anybody has written to the Remediation since this pass read or saved it.
func (r *Record) isCurrent(ctx context.Context) error {
	now := &metav1.PartialObjectMetadata{}
	now.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("Remediation"))
	found, err := kube.Find(ctx, r.pass.Client, r.Namespace, r.Name, now)
	switch {
	case err != nil:
		// Whatever the answer was, it is not one about the step's own object.
		return step.Unsure(err)
	case !found || now.ResourceVersion != r.ResourceVersion:
		return apierrors.NewConflict(v1alpha1.GroupVersion.WithResource("remediations").GroupResource(), r.Name,
			errors.New("it has changed since it was read"))
	}
	return nil
}

// Guard returns a cluster that takes no write once this pass is out of date.
func (r *Record) Guard(cluster kube.Cluster) kube.Cluster {
	cluster.Client, cluster.Own = guardedClient{cluster.Client, r.isCurrent}, guardedClient{cluster.Own, r.isCurrent}
	return cluster
}

// guard is asked before each write that is no dry run.
type guard func(context.Context) error

func (g guard) before(ctx context.Context, dryRun []string, write func() error) error {
	if len(dryRun) == 0 {
		if err := g(ctx); err != nil {
			return err
		}
	}
	return write()
}

type guardedClient struct {
	client.Client
	guard
}

func (c guardedClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	return c.before(ctx, (&client.CreateOptions{}).ApplyOptions(opts).DryRun, func() error { return c.Client.Create(ctx, obj, opts...) })
}

func (c guardedClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	return c.before(ctx, (&client.UpdateOptions{}).ApplyOptions(opts).DryRun, func() error { return c.Client.Update(ctx, obj, opts...) })
}

func (c guardedClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	return c.before(ctx, (&client.PatchOptions{}).ApplyOptions(opts).DryRun, func() error { return c.Client.Patch(ctx, obj, patch, opts...) })
}

func (c guardedClient) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	return c.before(ctx, (&client.ApplyOptions{}).ApplyOptions(opts).DryRun, func() error { return c.Client.Apply(ctx, obj, opts...) })
}

func (c guardedClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	return c.before(ctx, (&client.DeleteOptions{}).ApplyOptions(opts).DryRun, func() error { return c.Client.Delete(ctx, obj, opts...) })
}

func (c guardedClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	return c.before(ctx, nil, func() error { return c.Client.DeleteAllOf(ctx, obj, opts...) })
}

func (c guardedClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c guardedClient) SubResource(name string) client.SubResourceClient {
	return guardedSubResource{c.Client.SubResource(name), c.guard}
}

type guardedSubResource struct {
	client.SubResourceClient
	guard
}

func (c guardedSubResource) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	return c.before(ctx, nil, func() error { return c.SubResourceClient.Create(ctx, obj, body, opts...) })
}

func (c guardedSubResource) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	return c.before(ctx, nil, func() error { return c.SubResourceClient.Update(ctx, obj, opts...) })
}

func (c guardedSubResource) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	return c.before(ctx, nil, func() error { return c.SubResourceClient.Patch(ctx, obj, patch, opts...) })
}

func (c guardedSubResource) Apply(ctx context.Context, obj runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	return c.before(ctx, nil, func() error { return c.SubResourceClient.Apply(ctx, obj, opts...) })
}
