package remediate

import (
	"cmp"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

// lookAlikes says, for each cause, why it makes no blocker and what to do about it.
var lookAlikes = map[message.Cause]struct{ why, fix string }{
	message.Invalid: {
		"The object is probably invalid as it was sent, so a create with the same values would be refused too.",
		"Correct the chart or its values. If they are right, somebody may have set the field on the live object.",
	},
	message.Undecodable: {
		"The server could not read the object: a value has the wrong type or form, such as a bad quantity.",
		"Correct the chart or its values.",
	},
	message.Unauthorized: {
		"The account that made the request lacks the permission.",
		"Grant it with a role and a binding.",
	},
	message.OverQuota: {
		"The namespace's resource quota does not allow it.",
		"Raise the quota, or change what the object asks for.",
	},
	message.Denied: {
		"An admission rule refused the object, and its answer does not speak of a field that cannot change.",
		"Meet the rule, or ask its owner for an exception.",
	},
	message.WebhookFailed: {
		"An admission webhook did not answer, so the object was never judged.",
		"Bring the webhook back, and retry.",
	},
	message.Conflict: {
		"Someone else has written the object, or owns one of its fields.",
		"Retry, and if it comes back, let only one side set the field.",
	},
	message.Terminating: {
		"The object, its namespace or its definition is being deleted already.",
		"See what its finalizers wait for, and retry once it is gone.",
	},
	message.Unknown: {
		"The text gives no reason that speaks of a field that cannot change.",
		"If it was cut short, paste the whole error.",
	},
}

func lookAlikeAdvice(r message.Refusal) string {
	words := lookAlikes[r.Cause]
	verdict := " would not help"
	if r.Cause == message.Invalid || r.Cause == message.Unknown {
		verdict = " probably" + verdict
	}
	useless := "Deleting the " + cmp.Or(r.Kind, "object") + verdict + "."
	if r.Kind == kube.Claims.Kind {
		useless = "Deleting the claim" + verdict + ", and may erase its data."
	}
	if len(r.Managers) > 0 {
		words.why = "Another manager owns one of its fields: " + strings.Join(r.Managers, ", ") + "."
		words.fix = "Let only one side set the field, or have Helm take it with --force-conflicts, as helm-controller does for all but hooks."
	}
	return kube.Sentences(words.why, useless, words.fix)
}
