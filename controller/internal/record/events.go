package record

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// Events writes the events of one release.
type Events struct {
	Recorder *Recorder
	Clock    clock.PassiveClock
	Memory   *Memory
	// Mask returns what hides the release's secret values, which may be nil.
	Mask func() *mask.Mask
}

// Emit writes an event that is about no plan. If that fails, the caller emits it again for as long as its cause lasts.
// A release that is gone gets none.
func (s *Events) Emit(ctx context.Context, hr *helmv2.HelmRelease, e event.Event) error {
	if hr == nil {
		return nil
	}
	return s.send(ctx, regarding{release: hr}, s.stamp(hr.UID, e))
}

// stamp gives an event its time, and the key that becomes the end of its name.
func (s *Events) stamp(release types.UID, e event.Event) v1alpha1.Event {
	return v1alpha1.Event{
		Key:  fmt.Sprintf("%.8x", sha256.Sum256([]byte(string(release)+"/"+e.Cause))),
		Type: e.Type, Reason: e.Reason, Message: fit(e.Message), Detail: e.Detail,
		Time: metav1.NewMicroTime(s.Clock.Now().Truncate(time.Microsecond)),
	}
}

func fit(message string) string {
	if len(message) > maxEventMessage {
		return kube.Shorten(message, maxEventMessage)
	}
	return message
}

// send writes an event, unless it is known to be written.
func (s *Events) send(ctx context.Context, about regarding, e v1alpha1.Event) error {
	if s.Memory.sent[e.Key] {
		return nil
	}
	e.Message = fit(s.Mask().Text(e.Message))
	if err := s.Recorder.write(ctx, about, e); err != nil {
		return err
	}
	if s.Memory.sent == nil {
		s.Memory.sent = map[string]bool{}
	}
	s.Memory.sent[e.Key] = true
	return nil
}
