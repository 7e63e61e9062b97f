package plans

import (
	"errors"
	"fmt"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// These errors say that one of the two APIs which the commands start from is missing.
var (
	ErrNoFlux = errors.New("this cluster has no HelmRelease API (helm.toolkit.fluxcd.io/v2). Check the context, and that Flux 2.3 or newer is installed")
	ErrNoCRD  = errors.New("the controller is not installed: this cluster has no CRD remediations." + v1alpha1.GroupVersion.Group +
		". See docs/install.md. The commands plan, check and explain work without the controller")
)

// IfNoMatch replaces the error for an API that the cluster does not serve.
func IfNoMatch(err, replacement error) error {
	if meta.IsNoMatchError(err) {
		return replacement
	}
	return err
}

// Clarify puts the cause first in the errors that any request can meet.
func Clarify(err error) error {
	if request, is := errors.AsType[*url.Error](err); is {
		if address, parseErr := url.Parse(request.URL); parseErr == nil && address.Host != "" {
			return fmt.Errorf("cannot reach the cluster at %s: %w", address.Host, request.Err)
		}
	}
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the cluster does not accept your credentials: %w", err)
	}
	return err
}

// Reason tells refusals apart, so that no caller has to read their messages.
type Reason string

// Refusal is the error of a rule that forbids what the user has asked for.
type Refusal struct {
	Reason  Reason
	Message string
	Subject *Subject
}

func (r *Refusal) Error() string { return r.Message }

// Refuse returns a Refusal that is about this release.
func (s *Subject) Refuse(reason Reason, format string, args ...any) error {
	return &Refusal{reason, fmt.Sprintf(format, args...), s}
}

// ReasonOf returns the reason of a Refusal, and "" for nil or any other error.
func ReasonOf(err error) Reason {
	if refusal, is := errors.AsType[*Refusal](err); is {
		return refusal.Reason
	}
	return ""
}
