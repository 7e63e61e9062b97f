// Package notification is the notification-controller stand-in. It routes events by Alerts for all of a namespace's
// objects of a kind, to providers of the types generic and pagerduty. It drops no repeats.
package notification

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"

	notificationv1 "github.com/fluxcd/notification-controller/api/v1beta3"
	eventv1 "github.com/fluxcd/pkg/apis/event/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Handler takes the events.
func Handler(c client.Reader) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var event eventv1.Event
		var alerts notificationv1.AlertList
		if json.NewDecoder(r.Body).Decode(&event) != nil || c.List(r.Context(), &alerts, client.InNamespace(event.InvolvedObject.Namespace)) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, alert := range alerts.Items {
			var provider notificationv1.Provider
			if !routes(alert.Spec, event) {
				continue
			}
			err := c.Get(r.Context(), client.ObjectKey{Namespace: alert.Namespace, Name: alert.Spec.ProviderRef.Name}, &provider)
			if err == nil {
				err = post(provider.Spec, event)
			}
			if err != nil {
				ctrl.Log.Error(err, "sending a notification")
			}
		}
		w.WriteHeader(http.StatusAccepted)
	}
}

func routes(alert notificationv1.AlertSpec, event eventv1.Event) bool {
	matches := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(event.Message) }
	return alert.EventSources[0].Kind == event.InvolvedObject.Kind &&
		(alert.EventSeverity == eventv1.EventSeverityInfo || alert.EventSeverity == event.Severity) &&
		(len(alert.InclusionList) == 0 || slices.ContainsFunc(alert.InclusionList, matches)) && !slices.ContainsFunc(alert.ExclusionList, matches)
}

func post(provider notificationv1.ProviderSpec, event eventv1.Event) error {
	address, body := provider.Address, any(event)
	if provider.Type == notificationv1.PagerDutyProvider {
		action := "resolve"
		if event.Severity == eventv1.EventSeverityError {
			action = "trigger"
		}
		address, body = address+"/v2/enqueue", map[string]any{"event_action": action, "dedup_key": event.InvolvedObject.UID}
	}
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	response, err := http.Post(address, "application/json", bytes.NewReader(text))
	if err != nil {
		return err
	}
	return response.Body.Close()
}
