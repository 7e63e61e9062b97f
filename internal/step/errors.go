package step

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

type failure struct {
	error
	stuck v1alpha1.StuckReason
}

// Failf returns an error that trying again would not cure.
func Failf(format string, args ...any) error { return Stuckf("", format, args...) }

// Stuckf is Failf with a reason, which is shown if the plan can go neither on nor back.
func Stuckf(reason v1alpha1.StuckReason, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), reason}
}

// StuckReason returns the reason of an error from Stuckf, or "".
func StuckReason(err error) v1alpha1.StuckReason {
	f, _ := errors.AsType[failure](err)
	return f.stuck
}

// Unsure makes any error one that the runner retries.
// A Commit step that cannot read its object does not know whether it has taken effect, and so must not fail.
func Unsure(err error) error { return errors.New(err.Error()) }

type lag struct{ error }

// Soon makes any error one that the runner retries at once.
func Soon(err error) error { return lag{Unsure(err)} }

// IsFinal reports whether trying again would not cure err.
func IsFinal(err error) bool {
	return errors.As(err, &failure{}) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) || kube.IsDenial(err)
}

// IgnoreFinal drops an error that no retry would cure.
func IgnoreFinal(err error) error {
	if IsFinal(err) {
		return nil
	}
	return err
}
