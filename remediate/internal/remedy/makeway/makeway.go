// Package makeway implements the remedy make-way.
package makeway

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy/service"
)

// Remedy deletes an object early that the upgrade would delete at its end, if it holds something that a new object needs.
var Remedy = &remedy.Remedy{Name: v1alpha1.MakeWay, Detect: detect, Suspects: suspects, Explain: explain, Plan: plan, Steps: steps}

// named are the kinds whose refusal names the object that is in the way.
// An ingress controller's webhook does so for a host and path, and the server does so for a second default class.
var named = []kube.Ref{{APIVersion: "networking.k8s.io/v1", Kind: "Ingress"}, {APIVersion: "scheduling.k8s.io/v1", Kind: "PriorityClass"}}

func mayGo(ref kube.Ref) bool { return ref.Is(kube.Services) || slices.ContainsFunc(named, ref.Is) }

func explain(message.Refusal) remedy.Explanation {
	return remedy.Explanation{
		Does: "Another object holds what this one asks for. If the chart has renamed it, that is its predecessor, which Helm deletes " +
			"only after it has created the new one. It must go first; a snapshot of it is kept.",
		Cause: "If the holder is not this release's, or is to stay, choose another value in the chart.",
	}
}

func suspects(failure string) bool {
	return slices.ContainsFunc(message.Parse(failure), func(r message.Refusal) bool { return r.Taken })
}

// conflict is something that a chart's object needs, and a live one holds.
type conflict struct {
	holder, successor *kube.Object
	what              string
}

func detect(ctx context.Context, d *remedy.Draft) (findings remedy.Findings, _ error) {
	var conflicts []conflict
	for _, obj := range d.Target.Objects {
		find := namedConflicts
		if ref := kube.RefTo(obj.Want); ref.Is(kube.Services) {
			find = serviceConflicts
		} else if !mayGo(ref) {
			continue
		}
		found, err := find(ctx, d, obj.Want)
		if err != nil {
			return findings, err
		}
		conflicts = append(conflicts, found...)
	}
	for _, c := range conflicts {
		i := slices.IndexFunc(findings.Blockers, func(b *remedy.Blocker) bool { return b.UID == c.holder.GetUID() })
		if i < 0 {
			i, findings.Blockers = len(findings.Blockers), append(findings.Blockers, d.Table.NewBlocker(c.holder))
		}
		b, successor := findings.Blockers[i], kube.RefTo(c.successor)
		b.Cause = kube.Sentences(b.Cause, fmt.Sprintf("It holds %s, which %s needs.", c.what, successor))
		b.Costs, b.Advice = append(b.Costs, c.what+" for "+successor.ID()), whyItStays(d, c.holder)
		if !slices.Contains(b.Obstructs, successor) {
			b.Obstructs = append(b.Obstructs, successor)
		}
	}
	return findings, nil
}

// dropped returns the live objects of a kind that the deployed revision has, and the upgrade has not.
func dropped(ctx context.Context, d *remedy.Draft, kind kube.Ref) (all []*kube.Object, _ error) {
	for _, obj := range d.Target.Dropped {
		if ref := kube.RefTo(obj); ref.Is(kind) {
			live, err := ref.Get(ctx, d.Client)
			if err != nil {
				return nil, err
			} else if live != nil {
				all = append(all, live)
			}
		}
	}
	return all, nil
}

func namedConflicts(ctx context.Context, d *remedy.Draft, want *kube.Object) (found []conflict, _ error) {
	holders, err := dropped(ctx, d, kube.RefTo(want))
	if len(holders) == 0 {
		return nil, err
	}
	if want.GetKind() == "PriorityClass" {
		want.SetNamespace("")
	}
	refusal := client.IgnoreAlreadyExists(d.Client.Create(ctx, want.DeepCopy(), client.DryRunAll))
	if refusal == nil || !kube.IsAnswer(refusal) {
		return nil, refusal
	}
	for _, holder := range holders {
		name := strings.TrimPrefix(holder.GetNamespace()+"/"+holder.GetName(), "/")
		if regexp.MustCompile(`[ "]` + regexp.QuoteMeta(name) + `([ ",]|$)`).MatchString(refusal.Error()) {
			what := map[string]string{"Ingress": "a host and path", "PriorityClass": "the place of the default class"}[want.GetKind()]
			found = append(found, conflict{holder, want, what})
		}
	}
	return found, nil
}

// whyItStays returns advice for a holder that Helm would not delete, or that also belongs to something else. Otherwise it returns "".
func whyItStays(d *remedy.Draft, holder *kube.Object) string {
	const cure = " Choose another value in the chart, or remove the holder yourself."
	ref := kube.RefTo(holder)
	isIt := func(obj *kube.Object) bool {
		return kube.RefTo(obj).Is(ref) && obj.GetName() == ref.Name && (ref.Namespace == "" || obj.GetNamespace() == ref.Namespace)
	}
	switch {
	case !d.Owner.Owns(holder) || !release.Owns(holder, d.Release.Namespace, d.Release.Name):
		return "It is not this release's." + cure
	case d.Holds(ref):
		return "The upgrade keeps it, and Helm may not get as far as changing it. " +
			"Take the value off this object in one upgrade, and give it to the other object in the next."
	case !slices.ContainsFunc(d.Target.Dropped, isIt):
		return "The deployed revision does not have it, so the upgrade would not delete it." + cure
	case whyProtected(holder) != "":
		return "The upgrade is not to delete it: " + whyProtected(holder) + "." + cure
	}
	return ""
}

func whyProtected(holder metav1.Object) string {
	if owners := holder.GetOwnerReferences(); len(owners) > 0 {
		return owners[0].Kind + " " + owners[0].Name + " owns it"
	}
	if release.IsKept(holder) {
		return "it has helm.sh/resource-policy: keep"
	}
	return ""
}

func plan(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	removal := removal{Ref: b.Ref, UID: b.UID}
	for _, obj := range d.Target.Objects {
		if !slices.Contains(b.Obstructs, kube.RefTo(obj.Want)) {
			continue
		}
		removal.Successors = append(removal.Successors, obj.Want)
		if b.Is(kube.Services) {
			if err := proveSuccessor(ctx, d, obj); err != nil {
				return "", err
			}
		}
	}
	impact := "It is deleted, as the upgrade would do at its end. Nothing takes its place until Helm's retry creates the new one."
	if b.Is(kube.Services) {
		if name, err := service.GuardingWebhook(ctx, d, b); err != nil {
			return "", err
		} else if name != "" {
			return "", step.Failf("it serves webhook %s, which must approve every new Service: exempt its namespace from that webhook", name)
		}
		if endpoints, err := service.WrittenEndpoints(ctx, d, b); err != nil {
			return "", err
		} else if endpoints != nil {
			return "", step.Failf("the server would delete its Endpoints with it, and they could not be put back: delete it yourself")
		}
		if kube.Text(b.Live, "spec.type") == string(corev1.ServiceTypeLoadBalancer) {
			impact += " Its load balancer goes with it, and would be a new one if it were put back."
		}
	}
	if err := proveReturn(ctx, d.Client, b.Live); err != nil {
		return "", err
	}
	remedy.Add(d, b, removal)
	d.Need(b.Needs("get", "watch", "delete", "create", "patch"))
	return impact, nil
}
