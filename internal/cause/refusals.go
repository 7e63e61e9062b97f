package cause

import (
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

// refused names what the API server has refused, to follow a verb.
func (s *suspect) refused() string {
	switch {
	case s.refusal.ofPods:
		return "the pods of " + s.ref.String()
	case s.ref == s.self():
		return "an object of the release"
	}
	return s.ref.String()
}

// answer returns a cause with what is known of the server's answer.
func (s *suspect) answer(reason Reason, what, advice string, commands ...Command) *Cause {
	c := &Cause{Reason: reason, Message: what, Advice: advice, Commands: commands, Detail: s.refusal.detail, Remote: s.remote}
	switch s.refusal.trial {
	case stillRefused, validAlone:
		c.Evidence = []string{"A dry run is still refused."}
	case accepted:
		c.Evidence = []string{"A dry run passes now, but " + s.refusal.doubt + ". If this is mended already, only the retry is missing."}
	}
	if s.refusal.ofPods {
		c.Detail = s.refusal.text
	}
	return c
}

// about returns the namespace of the refused object.
func (s *suspect) about() string {
	if s.ref == s.self() || s.ref.Namespace == "" {
		return s.hr.GetReleaseNamespace()
	}
	return s.ref.Namespace
}

var (
	calledWebhook  = regexp.MustCompile(`failed calling (?:admission )?webhook \\?"([\w.-]+)|conversion webhook for \S+ Kind=\w+ failed`)
	webhookService = regexp.MustCompile(`https://([a-z0-9][a-z0-9-]*)\.([a-z0-9][a-z0-9-]*)\.svc\b`)
	denyingRule    = regexp.MustCompile(`admission webhook \\?"([\w.-]+)\\?" denied|ValidatingAdmissionPolicy '([\w.-]+)'`)
	quota          = regexp.MustCompile(`(exceeded|failed) quota: ([a-z0-9][a-z0-9.-]*)[,:] ([\w .,:=/;-]*)`)
	limitRange     = regexp.MustCompile(`(?:maximum|minimum) [\w-]+ usage per \w+ is [^\]]*|max limit to request ratio per [^\]]*`)
	securityLevel  = regexp.MustCompile(`violates PodSecurity \\?"([a-z]+):[\w.]+\\?": (.*)`)
	parenthesis    = regexp.MustCompile(` \([^)]*\)`)
	lacking        = regexp.MustCompile(`User \\?"([^"\\]+)\\?" cannot (\w+) resource \\?"([\w/]+)\\?" in API group \\?"([\w.-]*)\\?"(?: in the namespace \\?"([a-z0-9-]+))?`)
	leavingSpace   = regexp.MustCompile(`in namespace ([a-z0-9][a-z0-9-]*) because it is being terminated`)
	noAccount      = regexp.MustCompile(`serviceaccount "([a-z0-9][a-z0-9.-]*)" not found`)
	noClass        = regexp.MustCompile(`no PriorityClass with name ([a-z0-9][a-z0-9.-]*) was found|RuntimeClass "([a-z0-9][a-z0-9.-]*)" not found`)

	namespaces = kube.Ref{APIVersion: "v1", Kind: "Namespace"}
)

const listWebhooks = "validatingwebhookconfigurations,mutatingwebhookconfigurations"

func webhookDown(s *suspect) *Cause {
	text := s.refusal.text
	m := calledWebhook.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	name := "A conversion webhook"
	if m[1] != "" {
		name = "The webhook " + m[1]
	}
	c := s.answer(WebhookDown, fmt.Sprintf("%s does not answer, so the API server refuses %s.", name, s.refused()),
		adviceBy(text, "Bring the webhook's pods back, and see that the API server can reach them.",
			wording{"x509", "The API server does not trust the webhook's certificate. Renew the certificate, or the caBundle in the webhook's configuration."},
			wording{`" not found`, "The webhook's Service is gone. Install its owner again, or delete the webhook's configuration if its owner was removed for good."}),
		kubectl("", "get", listWebhooks))
	if at := webhookService.FindStringSubmatch(text); at != nil {
		c.Object = kube.Services.In(at[2]).Named(at[1])
		c.Evidence = append(c.Evidence, fmt.Sprintf("It is served by %s.", c.Object))
		c.Commands = append([]Command{describe(c.Object)}, c.Commands...)
		if s.chart[c.Object.ID()].Object != nil {
			c.Evidence = append(c.Evidence, "That Service is the release's own, so the webhook may not have been up yet when Helm sent the object.")
		}
	}
	return c
}

func refusedAsTerminating(s *suspect) *Cause {
	if s.refusal.Cause != message.Terminating {
		return nil
	}
	ref := s.ref
	if m := leavingSpace.FindStringSubmatch(s.refusal.text); m != nil {
		ref = namespaces.Named(m[1])
	}
	c := s.answer(Terminating, fmt.Sprintf("%s is being deleted, so the API server refuses the release's change.", ref), finalizerAdvice, describe(ref))
	c.Object = ref
	return c
}

func blocker(s *suspect) *Cause {
	r := s.refusal
	switch {
	case r.ofPods:
		return nil
	case r.Immutable:
		return s.toPlanner(s.ref, fmt.Sprintf("The API server does not let an update change %s of %s.", kube.ListOr(r.Fields, "a field"), s.refused()))
	case r.Taken:
		return s.toPlanner(s.ref, fmt.Sprintf("The API server refuses %s, because another object holds its %s.", s.refused(), kube.ListOr(r.Fields, "value")))
	case r.Exclusive && (r.trial == validAlone || r.trial == untried):
		return s.toPlanner(s.ref, fmt.Sprintf("The API server refuses %s, because %s conflicts with another field.", s.refused(), kube.ListOr(r.Fields, "one field")))
	}
	return nil
}

func overQuota(s *suspect) *Cause {
	if limit := limitRange.FindString(s.refusal.text); limit != "" {
		c := s.answer(QuotaExceeded, fmt.Sprintf("A LimitRange refuses %s.", s.refused()), "Set resources in the values that the LimitRange allows, or change it.",
			kubectl(s.about(), "describe", "limitrange"))
		c.Evidence, c.Detail = append(c.Evidence, quote("The API server says", limit)), ""
		return c
	}
	m := quota.FindStringSubmatch(s.refusal.text)
	if m == nil {
		return nil
	}
	ref := quotaIn(s.refusal.text, s.about())
	// A rollback takes back the chart's own quota too.
	takenBack := s.undone && s.chart[ref.ID()].Object != nil
	if s.refusal.ofPods && !takenBack && (s.isMissing(ref) || m[1] == "exceeded" && s.found[ref] != nil && s.hasRoom(kube.As[corev1.ResourceQuota](s.found[ref]))) {
		return s.noLongerRefused(fmt.Sprintf("%s has refused %s, and is no longer in the way.", ref, s.refused()))
	}
	c := s.answer(QuotaExceeded, fmt.Sprintf("%s has no room for %s.", ref, s.refused()), "Raise the quota, or ask for less in the values.", describe(ref))
	if m[1] == "failed" {
		c.Message = fmt.Sprintf("%s refuses %s, for lack of requests or limits.", ref, s.refused())
		c.Advice = "Set those resources on every container in the values, or give the namespace a LimitRange with defaults."
	} else if s.refusal.ofPods && s.ref.Is(kube.Deployments) {
		c.Advice += " A rolling update needs room for the old and the new pods at once, unless its maxSurge is 0."
	}
	if s.undone {
		c.Advice += " If you have raised it enough since the attempt, have Flux try again."
	}
	c.Object, c.Evidence, c.Detail = ref, append(c.Evidence, quote("The API server says", m[3])), ""
	return c
}

// quotaIn returns the quota that a refusal names. Its name is empty if there is none.
func quotaIn(text, namespace string) kube.Ref {
	ref := kube.Ref{APIVersion: "v1", Kind: "ResourceQuota", Namespace: namespace}
	if m := quota.FindStringSubmatch(text); m != nil {
		ref.Name = m[2]
	}
	return ref
}

// hasRoom reports whether a quota would admit the refused request now.
func (s *suspect) hasRoom(q *corev1.ResourceQuota) bool {
	requested, used, pods := amountsIn(s.refusal.text, "requested"), q.Status.Used, int64(1)
	if want := s.top().object.Want; s.undone && want != nil {
		// The rollback has freed room that the next attempt takes again, and no later pod has shown whether it would fit.
		replicas, _ := kube.Value(want, "spec.replicas").(int64)
		used, pods = amountsIn(s.refusal.text, "used"), max(replicas, 1)
	}
	for name, need := range requested {
		need.Mul(pods)
		need.Add(used[name])
		if hard, limited := q.Spec.Hard[name]; limited && need.Cmp(hard) > 0 {
			return false
		}
	}
	return len(requested) > 0
}

// amountsIn reads one of a quota's lists, as in "used: cpu=1,memory=10Mi, limited: ...".
func amountsIn(text, label string) corev1.ResourceList {
	_, list, _ := strings.Cut(text, " "+label+": ")
	list, _, _ = strings.Cut(list, " ")
	amounts := corev1.ResourceList{}
	for pair := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if amount, err := resource.ParseQuantity(value); err == nil {
			amounts[corev1.ResourceName(name)] = amount
		}
	}
	return amounts
}

func podSecurity(s *suspect) *Cause {
	m := securityLevel.FindStringSubmatch(s.refusal.text)
	if m == nil {
		return nil
	}
	c := s.answer(PodSecurity, fmt.Sprintf("The Pod Security level %s refuses %s.", m[1], s.refused()),
		"Give the pods a securityContext that meets the level. If they need more, ask for another level in the namespace's label pod-security.kubernetes.io/enforce.",
		kubectl("", "get", "namespace", s.about(), "--show-labels"))
	c.Evidence, c.Detail = append(c.Evidence, quote("They break these rules", parenthesis.ReplaceAllString(m[2], ""))), ""
	return c
}

// referenceIn returns the object for lack of which the API server has refused a pod. It has no name if there is none.
func referenceIn(text, namespace string) kube.Ref {
	if m := noAccount.FindStringSubmatch(text); m != nil {
		return serviceAccounts.In(namespace).Named(m[1])
	}
	switch m := noClass.FindStringSubmatch(text); {
	case m == nil:
		return kube.Ref{}
	case m[1] != "":
		return kube.Ref{APIVersion: "scheduling.k8s.io/v1", Kind: "PriorityClass", Name: m[1]}
	default:
		return kube.Ref{APIVersion: "node.k8s.io/v1", Kind: "RuntimeClass", Name: m[2]}
	}
}

func refusedForReference(s *suspect) *Cause {
	ref := referenceIn(s.refusal.text, s.about())
	switch {
	case ref.Name == "":
		return nil
	case s.found[ref] == nil:
		c := s.lacks(need{Ref: ref}, s.refused())
		c.Evidence = append(c.Evidence, s.unlessMissing(ref))
		return c
	}
	return s.noLongerRefused(fmt.Sprintf("%s was missing for %s, and exists now.", ref, s.refused()))
}

// noLongerRefused is for a refusal that is over, although its record is still there.
func (s *suspect) noLongerRefused(why string) *Cause {
	if s.undone || s.top().live == nil {
		return s.passed(why)
	}
	return &Cause{
		Reason: Progressing, Message: why,
		Advice: "Kubernetes tries to create them again by itself, which can take up to 17 minutes.", Commands: []Command{describe(s.ref)},
	}
}

// lacksRight returns the cause for RBAC's refusal in a text, or nil.
func lacksRight(text string) *Cause {
	m := lacking.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	resource, where := strings.TrimSuffix(m[3]+"."+m[4], "."), "across the cluster"
	if m[5] != "" {
		where = "in namespace " + m[5]
	}
	return &Cause{
		Reason: Forbidden, Message: fmt.Sprintf("Flux acts as %s, which may not %s %s %s.", m[1], m[2], resource, where),
		Advice:   "Check the HelmRelease's spec.serviceAccountName, and grant that account the right with a role and a binding.",
		Commands: []Command{kubectl(m[5], "auth", "can-i", m[2], resource, "--as="+m[1])},
	}
}

func forbidden(s *suspect) *Cause {
	if s.refusal.Cause != message.Unauthorized && !strings.Contains(s.refusal.text, "attempting to grant RBAC") {
		return nil
	}
	c := s.answer(Forbidden, fmt.Sprintf("Flux's account lacks a right for %s.", s.refused()),
		"An account can grant only rights that it has. Give it those that Flux's error lists, or the verbs escalate and bind.", describe(s.self()))
	if known := lacksRight(s.refusal.text); known != nil {
		c.Message, c.Advice, c.Commands = known.Message, known.Advice, known.Commands
	}
	return c
}

func denied(s *suspect) *Cause {
	if s.refusal.Cause != message.Denied {
		return nil
	}
	who, list := "An admission rule", describe(s.ref)
	if m := denyingRule.FindStringSubmatch(s.refusal.text); m != nil && m[1] != "" {
		who, list = "The webhook "+m[1], kubectl("", "get", listWebhooks)
	} else if m != nil {
		who, list = "The ValidatingAdmissionPolicy "+m[2], kubectl("", "describe", "validatingadmissionpolicy", m[2])
	}
	return s.answer(Denied, fmt.Sprintf("%s denies %s.", who, s.refused()), "Change the values so that they meet the rule, or ask its owner for an exception.", list)
}

func fieldConflict(s *suspect) *Cause {
	if len(s.refusal.Managers) == 0 {
		return nil
	}
	return s.answer(FieldConflict, fmt.Sprintf("%s manages a field of %s that the chart sets too.", strings.Join(s.refusal.Managers, " and "), s.refused()),
		"Let only one side set the field.", on("get", s.ref, "-o", "yaml", "--show-managed-fields"))
}

func invalid(s *suspect) *Cause {
	r := s.refusal
	if r.Cause != message.Invalid && r.Cause != message.Undecodable {
		return nil
	}
	c := s.answer(Invalid, fmt.Sprintf("The API server refuses %s, because %s is invalid.", s.refused(), kube.ListOr(r.Fields, "a value")),
		"Correct the chart or its values.", describe(s.self()))
	if r.Cause == message.Undecodable {
		c.Message = fmt.Sprintf("The API server refuses %s, because a field is unknown or has the wrong type.", s.refused())
		c.Advice += " If the field is new to a custom kind, upgrade its definition first. For one in the crds folder, set spec.upgrade.crds to CreateReplace."
	}
	if s.object.Want == nil {
		return c
	}
	authors := s.object.AuthorsOf(s.live, r.Fields)
	c.Evidence = append(c.Evidence, authors.OfChart(), authors.OfOthers())
	if r.trial == validAlone {
		c.Evidence = append(c.Evidence, "The chart's object is valid by itself, so it conflicts with what the live object has.")
		c.Advice = "Put the live value into the chart's values, or take it off the live object."
		c.Commands = []Command{s.ours("plan")}
	}
	return c
}
