package harness

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
)

// Dump describes the release's state for someone reading a failed test.
func (r *Release) Dump() string {
	var out strings.Builder
	section := func(title, text string) {
		if text = strings.TrimSpace(text); text != "" {
			fmt.Fprintf(&out, "\n--- %s\n%s", title, text)
		}
	}
	kubectl := func(args ...string) string {
		text, err := TryKubectl(args...)
		if err != nil {
			return err.Error()
		}
		return text
	}
	section("HelmRelease "+r.Key().String(), r.describe())
	section("Remediations", kubectl("-n", r.Namespace, "get", "remediations", "--ignore-not-found", "-o", "yaml"))
	section("Events of the release", tail(kubectl("-n", r.Namespace, "events", "--for", "helmrelease/"+r.Name), "", 60))
	section("Warnings in "+r.Target, tail(kubectl(r.inTarget("get", "events", "--no-headers",
		"--field-selector=type=Warning,involvedObject.kind!=HelmRelease")...), "", 15))
	section("Objects in "+r.Target, kubectl(r.inTarget("get", "pods,pvc,jobs,deployments,statefulsets,services")...))
	section("Controller", tail(ControllerLog(), r.Namespace, 30))
	section("Harness", logTail("harness", r.Namespace, 5))
	section("helm-controller", logTail("helm-controller", r.Namespace, 5))
	section("Programs of the cluster that have crashed", logTail("restarts", "", 30))
	section("Kubelet", logTail("kubelet", "", 5))
	return out.String()
}

func (r *Release) describe() string {
	hr := &helmv2.HelmRelease{}
	if err := Client.Get(context.Background(), r.Key(), hr); err != nil {
		return err.Error()
	}
	text := fmt.Sprintf("generation %d, observed %d, suspend %t, failures %d, annotations %v\n",
		hr.Generation, hr.Status.ObservedGeneration, hr.Spec.Suspend, hr.Status.Failures, hr.Annotations)
	for _, c := range hr.Status.Conditions {
		text += fmt.Sprintf("%s=%s/%s: %.1000s\n", c.Type, c.Status, c.Reason, c.Message)
	}
	for _, s := range hr.Status.History {
		text += fmt.Sprintf("revision %d: %s, %s\n", s.Version, s.ChartVersion, s.Status)
	}
	return text
}

func logTail(name, containing string, n int) string {
	log, _ := os.ReadFile(logPath(name)) // a program that does not run has none
	return tail(string(log), containing, n)
}

// tail returns the last n lines that contain a text, each cut to a readable length.
func tail(text, containing string, n int) string {
	lines := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !strings.Contains(line, containing) })
	lines = lines[max(0, len(lines)-n):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.700s", line)
	}
	return strings.Join(lines, "\n")
}
