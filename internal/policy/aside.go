package policy

import (
	"slices"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// IsSetAside reports whether a plan has begun, has lifted its hold, and can be taken up again.
func IsSetAside(rem *v1alpha1.Remediation) bool {
	return rem.Status.Run != nil && rem.Status.Run.SetAside
}

// HasEnded reports whether a plan is over for good. A Superseded plan that is set aside may still come back.
func HasEnded(rem *v1alpha1.Remediation) bool { return rem.Status.Phase.Finished() && !IsSetAside(rem) }

// HasKeptWork reports whether a plan's steps have left a copy for its next round.
func HasKeptWork(status *v1alpha1.RemediationStatus) bool {
	return slices.ContainsFunc(status.Steps, step.IsKept)
}

// KeepsCopy reports whether a plan that is set aside has something to remove before it can end.
func KeepsCopy(rem *v1alpha1.Remediation) bool { return IsSetAside(rem) && HasKeptWork(&rem.Status) }

// maxBackOff lets a plan that commits keep overtaking still have a try each day.
const maxBackOff = 24 * time.Hour

// BackOff delays the next round of a plan that has disrupted its application in vain. A plan must give way to every commit, since it
// has not examined that. So the pause doubles each time, or a stream of commits could keep the application down.
func BackOff(run *v1alpha1.Run, now time.Time) {
	if since := run.Stop.DisruptedAt; since != nil {
		run.Overtaken++
		pause := min(now.Sub(since.Time), maxBackOff) << min(run.Overtaken, 16)
		run.NotBefore = new(metav1.NewTime(now.Add(min(pause, maxBackOff))))
	}
}

// AbortAside says why a plan that is set aside must end as Aborted, or returns "".
func AbortAside(hr *helmv2.HelmRelease, rem *v1alpha1.Remediation) string {
	switch {
	case rem.DeletionTimestamp != nil:
		return "the Remediation was deleted"
	case rem.Spec.Abort:
		return "spec.abort was set"
	case hr.DeletionTimestamp != nil:
		return "the HelmRelease was deleted"
	case ConsentTo(hr, &rem.Status.Plan) == "" && !rem.Status.Blocked():
		return "consent was withdrawn"
	}
	return ""
}

// AwaitsRecovery reports whether the record of a plan that has ended is to note when its release is Ready again.
func AwaitsRecovery(rem *v1alpha1.Remediation) bool {
	status := &rem.Status
	approved := status.Approval != nil && status.Approval.Annotation != v1alpha1.AllowAnnotation
	cutShort := status.Phase == v1alpha1.PhaseSuperseded && status.Run != nil && status.Run.Stop != nil &&
		(approved || status.Run.Stop.Overtaken || NeedsRecovery(status))
	return EndedBadly(rem) || (cutShort || status.Retried) && !status.ReleaseRecovered
}
