package record

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	eventv1 "github.com/fluxcd/pkg/apis/event/v1"
	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller/internal/pass"
	"github.com/helm-remediator/helm-remediator/internal/event"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// eventStore takes the place of the API server, for events and status writes.
type eventStore struct {
	client.Client
	names map[string]bool
}

func (s *eventStore) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	if s.names[obj.GetName()] {
		return apierrors.NewAlreadyExists(corev1.Resource("events"), obj.GetName())
	}
	s.names[obj.GetName()] = true
	return nil
}

func (*eventStore) Status() client.SubResourceWriter { return droppedStatus{} }

type droppedStatus struct{ client.SubResourceWriter }

func (droppedStatus) Update(context.Context, client.Object, ...client.SubResourceUpdateOption) error {
	return nil
}

// notifier is a plan's record, whose events are posted to a server on loopback.
type notifier struct {
	*Record
	server *eventStore
	bodies chan []byte
}

func newNotifier(t *testing.T, answer func() int) notifier {
	n := notifier{server: &eventStore{names: map[string]bool{}}, bodies: make(chan []byte, 2*notificationBacklog)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && r.Method == http.MethodPost && r.URL.Path == "/" {
			n.bodies <- body
		}
		w.WriteHeader(answer())
	}))
	t.Cleanup(server.Close)
	recorder, err := NewRecorder(t.Context(), n.server, server.URL, funcr.New(func(_, _ string) {}, funcr.Options{}))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())

	p := &pass.Pass{Clock: clock.RealClock{}, Client: n.server}
	events := &Events{Recorder: recorder, Clock: p.Clock, Memory: &Memory{}, Mask: func() *mask.Mask { return nil }}
	p.Release = &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "harbor", UID: "release", Annotations: map[string]string{
		eventv1.Group + "/team": "registry", "example.com/private": "not for alerts",
	}}}
	n.Record = NewStore(p, events, v1alpha1.Installation{}).Open(&v1alpha1.Remediation{
		ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "harbor-0a1b2c3d", UID: "plan"}, Spec: v1alpha1.RemediationSpec{Release: "harbor"},
	})
	n.Status.PlanID = "0a1b2c3d"
	return n
}

func answerWith(status int) func() int { return func() int { return status } }

// next decodes a posted event into notification-controller's own type.
func (n notifier) next(g Gomega) (posted eventv1.Event) {
	var body []byte
	g.Eventually(n.bodies).WithTimeout(30 * time.Second).Should(Receive(&body))
	g.Expect(yaml.UnmarshalStrict(body, &posted)).To(Succeed())
	return posted
}

func TestNotificationsFollowFluxSchema(t *testing.T) {
	g, n := NewWithT(t), newNotifier(t, answerWith(http.StatusAccepted))
	n.Emit(t.Context(), event.Normal(v1alpha1.ReasonCopied, "%s", "100%s copied"))
	posted := n.next(g)
	g.Expect(posted.Timestamp.IsZero()).To(BeFalse())
	g.Expect(posted.ReportingInstance).NotTo(BeEmpty())
	g.Expect(posted.InvolvedObject).To(Equal(corev1.ObjectReference{
		APIVersion: "helm.toolkit.fluxcd.io/v2", Kind: "HelmRelease", Namespace: "apps", Name: "harbor", UID: "release",
	}))
	g.Expect(posted).To(And(HaveField("Severity", eventv1.EventSeverityInfo), HaveField("Reason", v1alpha1.ReasonCopied),
		HaveField("Message", "100%s copied"), HaveField("Action", "Remediate"), HaveField("ReportingController", "helm-remediator")))
	g.Expect(posted.Metadata).To(And(
		HaveKeyWithValue(eventv1.Group+"/plan", "0a1b2c3d"), HaveKeyWithValue(eventv1.Group+"/team", "registry")))
	for key := range posted.Metadata {
		g.Expect(key).To(MatchRegexp(`^(event|helm)\.toolkit\.fluxcd\.io/`), "notification-controller drops any other key")
	}

	n.Emit(t.Context(), event.Warning(v1alpha1.ReasonStuck, "%s", strings.Repeat("long ", 10000)))
	posted = n.next(g)
	g.Expect(posted.Severity).To(Equal(eventv1.EventSeverityError))
	g.Expect(len(posted.Message)).To(BeNumerically("<=", maxEventMessage))
}

// PagerDuty resolves a release's incident on whatever is no error.
func TestOnlyWhatNeedsNobodyIsPostedAsInfo(t *testing.T) {
	for name, c := range map[string]struct {
		run      v1alpha1.Run
		left     bool
		severity string
	}{
		"on its way":     {severity: eventv1.EventSeverityInfo},
		"going back":     {run: v1alpha1.Run{Stop: &v1alpha1.Stop{}}, severity: eventv1.EventSeverityError},
		"stuck":          {run: v1alpha1.Run{Stuck: v1alpha1.StuckCannotFinish}, severity: eventv1.EventSeverityError},
		"awaiting users": {run: v1alpha1.Run{AwaitsUser: true}, severity: eventv1.EventSeverityError},
		"left something": {left: true, severity: eventv1.EventSeverityError},
	} {
		g, n := NewWithT(t), newNotifier(t, answerWith(http.StatusAccepted))
		n.Status.Run, n.Status.Steps = &c.run, []v1alpha1.Step{{Left: c.left}}
		n.Emit(t.Context(), event.Normal(v1alpha1.ReasonCleanedUp, "not posted").AsDetail())
		n.Emit(t.Context(), event.Normal(v1alpha1.ReasonResumed, "posted"))
		g.Expect(n.next(g)).To(And(HaveField("Message", "posted"), HaveField("Severity", c.severity)), name)
	}
}

func TestSupersededPlanResolvesOnlyOnceTheReleaseIsWell(t *testing.T) {
	for status, severity := range map[metav1.ConditionStatus]string{metav1.ConditionFalse: eventv1.EventSeverityError, metav1.ConditionTrue: eventv1.EventSeverityInfo} {
		g, n := NewWithT(t), newNotifier(t, answerWith(http.StatusAccepted))
		n.pass.Release.Status.Conditions = []metav1.Condition{{Type: helmv2.ReleasedCondition, Status: status}}
		g.Expect(n.Finish(t.Context(), v1alpha1.PhaseSuperseded, "no object is in the way")).To(Succeed())
		g.Expect(n.next(g).Severity).To(Equal(severity))
	}
}

// notification-controller answers 429 to a message that it has just had.
func TestNoNotificationIsPostedTwice(t *testing.T) {
	g, n := NewWithT(t), newNotifier(t, answerWith(http.StatusTooManyRequests))
	for _, message := range []string{"first", "first", "second"} {
		// The controller restarts.
		*n.memory = Memory{}
		n.Emit(t.Context(), event.Normal(v1alpha1.ReasonCopied, "%s", message))
	}
	g.Expect([]string{n.next(g).Message, n.next(g).Message}).To(Equal([]string{"first", "second"}))
}

func TestSlowReceiverBlocksNothing(t *testing.T) {
	g, resume := NewWithT(t), make(chan struct{})
	n := newNotifier(t, func() int {
		select {
		case <-resume:
		case <-t.Context().Done():
		}
		return http.StatusAccepted
	})
	// More than the backlog holds, while the receiver answers none.
	const count = notificationBacklog + 100
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range count {
			n.Emit(t.Context(), event.Normal(v1alpha1.ReasonCopied, "%s", strconv.Itoa(i)))
		}
	}()
	g.Eventually(done).WithTimeout(time.Minute).Should(BeClosed())
	g.Expect(n.server.names).To(HaveLen(count), "Kubernetes gets every event")

	close(resume)
	g.Eventually(func() string { return n.next(g).Message }).WithTimeout(time.Minute).Should(Equal("3"), "the backlog is sent")
}

func TestEventsAddrMustBeAURL(t *testing.T) {
	_, err := NewRecorder(t.Context(), nil, "localhost:9090", logr.Discard())
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("--events-addr")))
}
