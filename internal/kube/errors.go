package kube

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsAnswer reports whether the API server has judged a request.
// A request that met a busy or broken server, or that lost a race, has not been judged, and may pass the next time.
func IsAnswer(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := status.Status().Code
	return IsDenial(err) || code < http.StatusInternalServerError && code != http.StatusTooManyRequests &&
		code != http.StatusRequestTimeout && !apierrors.IsConflict(err)
}

// IsOverQuota reports whether a quota refused the request.
func IsOverQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// IsUnauthorized reports whether a request is forbidden for lack of rights, and not by admission.
func IsUnauthorized(err error) bool {
	return apierrors.IsForbidden(err) && !IsDenial(err) &&
		(strings.Contains(err.Error(), `" cannot `) || strings.Contains(err.Error(), "attempting to grant RBAC permissions"))
}

// IsDenial reports whether an admission webhook or policy refused the request. It goes by the text, since those choose their own status codes.
func IsDenial(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	text := status.Status().Message
	return strings.HasPrefix(text, "admission webhook ") || strings.Contains(text, "ValidatingAdmissionPolicy '")
}

// NamedPaths returns the paths that the server's validation has refused, each once.
func NamedPaths(err error) (named []string) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) && !IsDenial(err) && status.ErrStatus.Details != nil {
		for _, cause := range status.ErrStatus.Details.Causes {
			if !slices.Contains(named, cause.Field) {
				named = append(named, cause.Field)
			}
		}
	}
	return named
}

// Redact hides the server's message about a Secret, which may quote its values. For other kinds it shortens the message.
func Redact(kind string, err error) error {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		return err
	}
	status := known.Status()
	denial := IsDenial(err)
	switch {
	case kind != "Secret":
		status.Message = Shorten(status.Message, 400)
	case denial:
		status.Message = "admission webhook or policy denied the request"
	case apierrors.IsForbidden(err) && strings.Contains(status.Message, " cannot "):
		// RBAC's answer names only the user, the verb and the object.
	default:
		status.Message = fmt.Sprintf("the API server answered %d %s", status.Code, status.Reason)
		if status.Details != nil {
			for _, cause := range status.Details.Causes {
				status.Message += fmt.Sprintf("; %s: %s", cause.Field, cause.Type)
			}
		}
	}
	return &apierrors.StatusError{ErrStatus: status}
}
