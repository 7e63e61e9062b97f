package cause

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
	"github.com/helm-remediator/helm-remediator/internal/release"
	"github.com/helm-remediator/helm-remediator/remediate"
)

// refusal is an answer of the API server.
type refusal struct {
	message.Refusal
	text string
	// ofPods is set if it was a workload's controller that was refused, and not Helm.
	ofPods bool
	// trial is what a dry run has shown.
	trial trial
	// doubt says why an accepted dry run does not show that the refusal is over.
	doubt string
	// detail is the dry run's answer, without a Secret's values.
	detail string
}

type trial int

const (
	untried trial = iota
	stillRefused
	// validAlone is a refused update of an object that would be accepted as a new one.
	validAlone
	accepted
)

func refusalIn(text string) refusal {
	r := refusal{text: text}
	if all := message.Parse(text); len(all) > 0 {
		r.Refusal = all[0]
	}
	return r
}

// suspectOf returns a suspect for a refusal in Flux's error, with the part of that error which is about it.
func (l *looker) suspectOf(said message.Refusal) *suspect {
	s := l.suspect(aboutRefusal, l.self())
	if said.Name != "" {
		s.ref = l.refOf(message.Object{Kind: said.Kind, Namespace: said.Namespace, Name: said.Name})
	}
	s.refusal = refusal{Refusal: said, text: l.failure}
	parts := strings.Split(l.failure, " && ")
	if i := slices.IndexFunc(parts, func(part string) bool { return strings.Contains(part, `"`+said.Name+`"`) }); i >= 0 {
		s.refusal.text = parts[i]
	}
	return s
}

// suspectRefusals takes Flux's word for each refusal.
func (l *looker) suspectRefusals() {
	for _, said := range l.refusals {
		l.suspects = append(l.suspects, l.suspectOf(said))
	}
}

// maxTrials bounds the dry runs of one look.
const maxTrials = 50

// lookAtRefusals repeats the refused requests as dry runs, since a webhook or a quota may long be in order again.
func (l *looker) lookAtRefusals(ctx context.Context) {
	if l.attempt == nil || slices.ContainsFunc(l.refusals, func(r message.Refusal) bool { return r.Hook }) {
		l.suspectRefusals()
		return
	}
	// Helm 3 does not say which object it could not create, so such a refusal may be about any that is changed or missing.
	nameless := slices.IndexFunc(l.refusals, func(r message.Refusal) bool { return r.Name == "" })
	var ahead []release.Object
	if nameless >= 0 {
		ahead = l.attempt.Objects
	}
	read := remediate.LiveReader(ctx, l.Cluster, ahead)
	tried, trials := make([]bool, len(l.refusals)), 0
	for _, obj := range l.attempt.Objects {
		i := slices.IndexFunc(l.refusals, func(r message.Refusal) bool {
			return r.Name == obj.Want.GetName() && strings.EqualFold(cmp.Or(r.Kind, obj.Want.GetKind()), obj.Want.GetKind())
		})
		if i < 0 && nameless < 0 {
			continue
		}
		live, err := read(obj)
		if i < 0 && !obj.Changes() && (live != nil || err != nil) {
			continue
		}
		if i < 0 {
			i = nameless
		}
		if trials++; trials > maxTrials {
			tried[i] = false
			continue
		}
		tried[i] = true
		s := l.suspectOf(l.refusals[i])
		if s.live = live; err == nil {
			err = l.dryRun(ctx, obj, s.live)
		}
		l.weighTrial(ctx, s, obj, err)
	}
	for i, said := range l.refusals {
		if !tried[i] {
			l.suspects = append(l.suspects, l.suspectOf(said))
		}
	}
	if len(l.suspects) == 0 {
		l.cleared = "The API server now accepts a dry run of what it had refused."
	}
}

func (l *looker) dryRun(ctx context.Context, obj release.Object, live *kube.Object) error {
	if live == nil {
		return l.Cluster.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll)
	}
	return l.attempt.Method.DryRun(ctx, l.Cluster, obj, live)
}

// weighTrial keeps a refusal as a suspect, unless the dry run shows that it is over.
func (l *looker) weighTrial(ctx context.Context, s *suspect, obj release.Object, err error) {
	said, ref := s.refusal.Refusal, kube.RefTo(obj.Want)
	if said.Name != "" {
		s.ref, s.object = ref, obj
	}
	var now refusal
	if err != nil {
		now = refusalIn(err.Error())
	}
	switch {
	case err == nil:
		if s.refusal.trial, s.refusal.doubt = accepted, l.doubt(s.refusal); s.refusal.doubt == "" {
			return
		}
	case now.Cause == "" || now.Cause == message.Unauthorized && (!l.actsAsFlux || said.Cause != message.Unauthorized):
		l.miss("A dry run of "+ref.String(), kube.Redact(ref.Kind, err))
	default:
		now.trial, now.detail = stillRefused, kube.Redact(ref.Kind, err).Error()
		if now.Cause == message.Invalid && s.live != nil && apierrors.IsAlreadyExists(l.Cluster.Create(ctx, obj.Want.DeepCopy(), client.DryRunAll)) {
			now.trial = validAlone
		}
		s.ref, s.object, s.refusal = ref, obj, now
	}
	l.suspects = append(l.suspects, s)
}

func (l *looker) doubt(r refusal) string {
	brings := func(fits func(kube.Ref) bool) bool {
		return (l.undone || l.hr.GetUpgrade().CleanupOnFail) && slices.ContainsFunc(l.attempt.Objects, func(o release.Object) bool {
			return o.New && o.Want.GetName() != r.Name && fits(kube.RefTo(o.Want))
		})
	}
	switch right := lacking.FindStringSubmatch(r.text); {
	case !l.actsAsFlux && (r.Cause == message.Unauthorized || r.Cause == message.Denied):
		return "it was not made with Flux's account"
	case right != nil && !slices.Contains([]string{"get", "create", "patch", "update"}, right[2]):
		return "it does not need that right"
	case r.Cause == message.OverQuota && brings(func(kube.Ref) bool { return true }),
		brings(func(ref kube.Ref) bool { return ref.GroupKind().Group == admissionregistrationv1.GroupName }):
		return "the attempt's other new objects are gone"
	}
	return ""
}
