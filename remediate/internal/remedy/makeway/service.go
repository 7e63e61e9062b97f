package makeway

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// held lists a Service's node ports and addresses, which no second Service can have.
func held(service *kube.Object, withAddresses bool) (all []string) {
	spec := kube.As[corev1.Service](service).Spec
	ports := []int32{spec.HealthCheckNodePort}
	for _, port := range spec.Ports {
		ports = append(ports, port.NodePort)
	}
	for _, port := range ports {
		if port != 0 {
			all = append(all, fmt.Sprint("node port ", port))
		}
	}
	for _, ip := range append(spec.ClusterIPs, spec.ClusterIP) {
		if withAddresses && ip != "" && ip != corev1.ClusterIPNone {
			all = append(all, "cluster IP "+ip)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// serviceConflicts finds the Services that hold a port or an address which want needs.
// It compares values, since a dry run neither names a port's holder nor checks addresses.
func serviceConflicts(ctx context.Context, d *remedy.Draft, want *kube.Object) (found []conflict, _ error) {
	if len(held(want, true)) == 0 {
		return nil, nil
	}
	holders, err := dropped(ctx, d, kube.Services)
	if hint := d.Hint(want.GetKind(), want.GetName()); err == nil && hint != nil && hint.Taken {
		// The wider list serves only to name a holder that is not the release's, so an error is ignored.
		if all, err := kube.Services.List(ctx, d.Client); err == nil {
			holders = all
		} else if all, err := kube.Services.In(want.GetNamespace()).List(ctx, d.Client); err == nil && len(holders) == 0 {
			holders = all
		}
	}
	if len(holders) == 0 {
		return nil, err
	}
	live, err := kube.RefTo(want).Get(ctx, d.Client)
	for _, holder := range holders {
		// Addresses count only for a new Service, since one that exists gets a new address only by recreate-service.
		for _, what := range held(want, live == nil) {
			if kube.RefTo(holder) != kube.RefTo(want) && slices.Contains(held(holder, true), what) {
				found = append(found, conflict{holder, want, what})
			}
		}
	}
	return found, err
}

// proveSuccessor checks that nothing but its ports and addresses stands in a Service's way.
func proveSuccessor(ctx context.Context, d *remedy.Draft, obj release.Object) error {
	live, err := kube.RefTo(obj.Want).Get(ctx, d.Client)
	if err != nil {
		return err
	}
	obj.Want = obj.Want.DeepCopy()
	kube.Unset(obj.Want, "spec.healthCheckNodePort")
	for _, port := range kube.Items(kube.Value(obj.Want, "spec.ports")) {
		delete(port, "nodePort")
	}
	if live == nil {
		err = d.Client.Create(ctx, obj.Want, client.DryRunAll)
	} else {
		err = d.Target.Method.DryRun(ctx, d.Client, obj, live)
	}
	// A full quota is no obstacle, since the delete makes room.
	if err != nil && !kube.IsOverQuota(err) && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%s is refused for another reason too: %w", kube.RefTo(obj.Want), err)
	}
	return nil
}
