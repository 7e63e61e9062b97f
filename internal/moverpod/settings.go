// Package moverpod holds the operator's settings for the movers' pods.
// It is separate from package mover so that the mover program imports nothing from Kubernetes.
package moverpod

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Settings come from the controller's flags, and apply to every mover.
type Settings struct {
	Image        string
	PullSecrets  []string
	Resources    corev1.ResourceRequirements
	NodeSelector map[string]string
	Tolerations  []corev1.Toleration
	// Labels and Annotations go on a mover's Job and pod.
	Labels, Annotations map[string]string
	// PriorityClass takes the place of the consumer's priority class.
	PriorityClass string
	// NoRoot forbids movers that run as root.
	NoRoot bool
	// StallTimeout is how long a mover may go without progress.
	StallTimeout time.Duration
	// Concurrent is how many of a plan's claims are copied at once while the application runs. Zero sets no limit.
	Concurrent int
}
