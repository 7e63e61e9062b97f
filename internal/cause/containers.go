package cause

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

const crashLoopBackOff = "CrashLoopBackOff"

// container returns the first container that fits, the init containers first, or nil.
func (s *suspect) container(fits func(corev1.ContainerStatus) bool) *corev1.ContainerStatus {
	for _, c := range slices.Concat(s.pod.Status.InitContainerStatuses, s.pod.Status.ContainerStatuses) {
		if fits(c) {
			return &c
		}
	}
	return nil
}

func (s *suspect) waiting(reasons ...string) *corev1.ContainerStatus {
	return s.container(func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && slices.Contains(reasons, c.State.Waiting.Reason)
	})
}

// specOf returns a container of a pod, which is empty if there is none of that name.
func specOf(spec *corev1.PodSpec, name string) corev1.Container {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if c.Name == name {
			return c
		}
	}
	return corev1.Container{}
}

func (s *suspect) title(c *corev1.ContainerStatus) string {
	return fmt.Sprintf("Container %s of %s", c.Name, s.ref)
}

// readLog returns the advice to read a container's log, and the command for it.
func (s *suspect) readLog(c *corev1.ContainerStatus) (string, []Command) {
	if s.recalled {
		return "Its log has gone with the pod. Look where your cluster keeps logs, or read it during the next attempt.", []Command{s.describe()}
	}
	args := []string{"logs", s.ref.Name, "-c", c.Name}
	// Without this flag, kubectl shows the last run of a container that is not running.
	if c.State.Running != nil && c.RestartCount > 0 && s.hasCrashed(*c) {
		args = append(args, "--previous")
	}
	return "Read its log.", []Command{kubectl(s.ref.Namespace, args...)}
}

// lastRun returns how a container has last ended, which is empty if it never has.
func lastRun(c corev1.ContainerStatus) corev1.ContainerStateTerminated {
	return *cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
}

// hasCrashed reports whether a container has ended when it should not have, and has not outlived that run since.
func (f *facts) hasCrashed(c corev1.ContainerStatus) bool {
	last := lastRun(c)
	switch {
	case c.State.Waiting != nil:
		return c.State.Waiting.Reason == crashLoopBackOff || c.RestartCount > 0 && last.ExitCode != 0
	case c.State.Running != nil:
		lasted := last.FinishedAt.Sub(last.StartedAt.Time)
		return c.RestartCount > 1 && lasted < 5*time.Minute && f.now.Sub(c.State.Running.StartedAt.Time) < 2*lasted+5*time.Second
	}
	// An init container that has done its work counts as ready.
	return c.State.Terminated != nil && (last.ExitCode != 0 || c.RestartCount > 0 && !c.Ready)
}

// flaps reports whether a pod may be Ready only between two crashes.
func (f *facts) flaps(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !kube.PodEnded(pod) && slices.ContainsFunc(pod.Status.ContainerStatuses, f.hasCrashed)
}

// crashed returns a container that has crashed and fits. The containers of a pod that is being deleted are meant to end.
func (s *suspect) crashed(fits func(corev1.ContainerStatus) bool) *corev1.ContainerStatus {
	return s.container(func(c corev1.ContainerStatus) bool {
		return s.pod.DeletionTimestamp == nil && s.hasCrashed(c) && fits(c)
	})
}

func always(corev1.ContainerStatus) bool { return true }

// ending says how a container has ended. It leaves out the termination message, which may be the end of the log.
func ending(c *corev1.ContainerStatus) string {
	last := lastRun(*c)
	if last.Reason == "" && last.ExitCode == 0 {
		return ""
	}
	text := fmt.Sprintf("It has ended with exit code %d.", last.ExitCode)
	if c.RestartCount > 0 {
		text += fmt.Sprintf(" Its restart count is %d.", c.RestartCount)
	}
	return text
}

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError", "RegistryUnavailable"}

func imagePull(s *suspect) *Cause {
	c := s.waiting(pullFailures...)
	if c == nil {
		return nil
	}
	said := c.State.Waiting.Message
	// During a back-off, only an event has the registry's answer.
	for _, e := range eventsOfContainer(s.events, c.Name) {
		// Other warnings may quote what a probe or a hook has printed.
		if slices.Contains([]string{"Failed", "InspectFailed", "ErrImageNeverPull"}, e.Reason) && !strings.HasPrefix(e.Message, "Error: ") {
			said = e.Message
		}
	}
	cause := &Cause{
		Reason: ImagePull, Message: s.title(c) + " cannot get its image.", Evidence: []string{quote("The kubelet says", said)},
		Advice: adviceBy(said, "Check the image's name and tag in the values, and the pod's imagePullSecrets.",
			wording{"no match for platform", "The image is not built for the node's architecture. Use another image, or another node."},
			wording{"toomanyrequests", "The registry limits the rate of pulls. Log in to it with imagePullSecrets, or use a mirror."},
			wording{"dial tcp", "The node cannot reach the registry. Check the image's name in the values, and the node's network."},
			wording{"x509", "The node does not trust the registry's certificate."},
			wording{"pull policy of never", "The image is not on the node, and its pull policy is Never. Check its name and tag in the values."}),
		Commands: []Command{s.describe()},
	}
	if image := specOf(&s.pod.Spec, c.Name).Image; image != "" && !strings.Contains(said, image) {
		cause.Evidence = append(cause.Evidence, "The image is "+image+".")
	}
	cause.Evidence = append(cause.Evidence, quote("It also says", lastEvent(s.events, "FailedToRetrieveImagePullSecret").Message))
	return cause
}

func stillPulling(s *suspect) *Cause {
	last := lastEvent(s.events, "Pulling", "Pulled", "Failed")
	if last.Reason != "Pulling" || s.pod.Status.Phase != corev1.PodPending || s.pod.DeletionTimestamp != nil {
		return nil
	}
	c := &Cause{
		Reason: Progressing, Message: fmt.Sprintf("%s is still pulling an image.", s.ref), Evidence: []string{quote("The kubelet says", last.Message)},
		Advice: "Wait for the pull. If the image always takes this long, raise spec.timeout in the HelmRelease.", Commands: []Command{s.describe()},
	}
	if s.recalled {
		c.Reason, c.Message, c.Advice = TimeoutTooShort, fmt.Sprintf("%s was still pulling an image when Flux stopped waiting.", s.ref), "Raise spec.timeout in the HelmRelease."
	}
	return c
}

func cannotStart(s *suspect) *Cause {
	var said string
	c := s.waiting("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
	if c != nil {
		said = c.State.Waiting.Message
	} else if c = s.crashed(func(c corev1.ContainerStatus) bool {
		return lastRun(c).Reason == "StartError" || lastRun(c).Reason == "ContainerCannotRun"
	}); c != nil {
		said = lastRun(*c).Message
	} else {
		return nil
	}
	// The runtime's error may repeat the container's command or its environment.
	return &Cause{
		Reason: CannotStart, Message: s.title(c) + " cannot be started.", Detail: said,
		Advice: adviceBy(said, "Correct what the pod's events report.",
			wording{"runasnonroot", "The pod must not run as root. Set a numeric runAsUser in its securityContext."},
			wording{"exec: ", "Its command is not in the image, or cannot be run. Correct the command or the image in the values."},
			wording{`" not found`, "Create the object that it names, or correct the name in the values."},
			wording{"oom", "Its memory limit is too low to start it. Raise that in the values."}),
		Commands: []Command{s.describe()},
	}
}

func outOfMemory(s *suspect) *Cause {
	c := s.crashed(func(c corev1.ContainerStatus) bool { return lastRun(c).Reason == "OOMKilled" })
	if c == nil {
		return nil
	}
	cause := &Cause{
		Reason: OutOfMemory, Message: s.title(c) + " runs out of memory, and is killed.", Evidence: []string{ending(c), "It has no memory limit."},
		Advice: "Raise its memory request in the values, so that it gets a node with enough.", Commands: []Command{s.describe()},
	}
	if limit, set := specOf(&s.pod.Spec, c.Name).Resources.Limits[corev1.ResourceMemory]; set {
		cause.Evidence[1], cause.Advice = "Its memory limit is "+limit.String()+".", "Raise its memory limit in the values, or have the application use less."
	}
	return cause
}

// probeOutcome matches the parts of a probe's failure that cannot be the application's output.
var probeOutcome = regexp.MustCompile(`HTTP probe failed with statuscode: \d+|connection refused|context deadline exceeded|timed out|no route to host`)

// probeFailures says how a container's probe has failed, and how often.
func (s *suspect) probeFailures(c *corev1.ContainerStatus, probe string) (evidence string, count int32) {
	for _, e := range eventsOfContainer(s.events, c.Name) {
		if e.Reason == "Unhealthy" && strings.HasPrefix(strings.ToLower(e.Message), probe) {
			evidence, count = quote("The probe's last result is", probeOutcome.FindString(e.Message)), count+max(e.Count, 1)
		}
	}
	return evidence, count
}

func killedByProbe(s *suspect) *Cause {
	for _, probe := range []string{"startup", "liveness"} {
		c := s.container(func(c corev1.ContainerStatus) bool {
			// A container that has ended by itself since has another cause.
			last := lastRun(c)
			return (s.recalled || !c.Ready || s.hasCrashed(c)) && slices.ContainsFunc(eventsOfContainer(s.events, c.Name), func(e corev1.Event) bool {
				return e.Reason == "Killing" && strings.Contains(e.Message, "failed "+probe+" probe") && !lastSeen(e).Before(last.StartedAt.Time)
			})
		})
		if c == nil {
			continue
		}
		evidence, _ := s.probeFailures(c, probe)
		advice, commands := s.readLog(c)
		return &Cause{
			Reason: ProbeFailing, Message: fmt.Sprintf("%s fails its %s probe, so the kubelet restarts it.", s.title(c), probe), Evidence: []string{evidence, ending(c)},
			Advice: advice + " Check the probe's port and path. If the application is only slow to start, give the probe more time.", Commands: commands,
		}
	}
	return nil
}

func runFailed(s *suspect) *Cause {
	top := s.top()
	c := s.crashed(func(c corev1.ContainerStatus) bool {
		// A sidecar is killed when the others have ended.
		return (lastRun(c).ExitCode != 0 || s.recalled) && (specOf(&s.pod.Spec, c.Name).RestartPolicy == nil || !kube.PodEnded(s.pod))
	})
	if c == nil || !top.runsOnce() {
		return nil
	}
	reason, then := top.failedAs()
	if top.hook == nil && (top.live == nil || !hasFailed(top.live)) {
		then = ""
	}
	advice, commands := s.readLog(c)
	return &Cause{
		Reason: reason, Message: fmt.Sprintf("%s fails, in container %s of pod %s.", capitalized(top.role()), c.Name, s.ref.Name),
		Evidence: []string{ending(c)}, Advice: kube.Sentences(advice, then), Commands: commands,
	}
}

func crashLoop(s *suspect) *Cause {
	c := s.crashed(always)
	if c == nil || s.top().runsOnce() {
		return nil
	}
	advice, commands := s.readLog(c)
	cause := &Cause{Reason: CrashLoop, Message: s.title(c) + " keeps ending soon after it starts.", Evidence: []string{ending(c)}, Advice: advice, Commands: commands}
	if lastEvent(eventsOfContainer(s.events, c.Name), "FailedPostStartHook").Reason != "" {
		cause.Evidence, cause.Commands = append(cause.Evidence, "Its postStart hook has failed."), append(cause.Commands, s.describe())
	}
	older := s.namespace().olderPodsOf(s.top(), s.pod)
	if claim, other := s.holder(func(_ *corev1.PersistentVolumeClaim, other *corev1.Pod) bool { return slices.Contains(older, other) }); other != nil {
		cause.Evidence = append(cause.Evidence, fmt.Sprintf("The old pod %s still uses claim %s.", other.Name, claim))
		cause.Advice += " If it cannot lock its data, set the Deployment's strategy to Recreate in the values."
	}
	return cause
}

// stillRunning is for a container that is meant to end, and has not.
func stillRunning(s *suspect) *Cause {
	if s.recalled || s.pod.DeletionTimestamp != nil {
		return nil
	}
	c := s.container(func(c corev1.ContainerStatus) bool {
		isInit := slices.ContainsFunc(s.pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
		// An init container with a restart policy is a sidecar.
		return c.State.Running != nil && (isInit && specOf(&s.pod.Spec, c.Name).RestartPolicy == nil || !isInit && s.top().runsOnce())
	})
	if c == nil {
		return nil
	}
	cause := &Cause{Reason: StillRunning, Message: s.title(c) + " has not finished."}
	cause.Advice, cause.Commands = s.readLog(c)
	if s.pod.Status.Phase == corev1.PodPending {
		cause.Message = fmt.Sprintf("The init container %s of %s has not finished, so the others cannot start.", c.Name, s.ref)
	}
	cause.Evidence = []string{fmt.Sprintf("It has run since %s, and Flux waits for %s.", c.State.Running.StartedAt.UTC().Format(time.RFC3339), s.timeout())}
	if i := slices.IndexFunc(s.pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Terminated != nil }); i >= 0 {
		cause.Evidence = append(cause.Evidence, "Container "+s.pod.Status.ContainerStatuses[i].Name+" has finished.")
		cause.Advice += " If it is a sidecar, it keeps the pod from ending. Turn its injection off for this pod, or make it a native sidecar."
	} else if hook := s.laterHook(); hook != "" && s.top().hook == nil && mentions(specOf(&s.pod.Spec, c.Name), hook) {
		cause.Evidence = append(cause.Evidence, "Its command or its environment names the hook "+hook+", which has not run.")
	} else {
		cause.Advice += " It may wait for something else. If it only needs more time, raise spec.timeout in the HelmRelease."
	}
	return cause
}

func mentions(c corev1.Container, name string) bool {
	return slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(word string) bool { return strings.Contains(word, name) }) ||
		slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return strings.Contains(v.Value, name) })
}

// recalledFailures is how often the probe of a pod that is gone must have failed. Most fail once or twice while a container starts.
const recalledFailures = 3

func probeFailing(s *suspect) *Cause {
	for _, probe := range []string{"startup", "readiness"} {
		c := s.container(func(c corev1.ContainerStatus) bool {
			if spec := specOf(&s.pod.Spec, c.Name); !s.recalled {
				starting := spec.StartupProbe != nil && (c.Started == nil || !*c.Started)
				return c.State.Running != nil && !c.Ready && (probe == "startup" && starting || probe == "readiness" && spec.ReadinessProbe != nil)
			}
			_, count := s.probeFailures(&c, probe)
			return count >= recalledFailures
		})
		if c == nil || s.pod.DeletionTimestamp != nil {
			continue
		}
		evidence, _ := s.probeFailures(c, probe)
		advice, commands := s.readLog(c)
		return &Cause{
			Reason: ProbeFailing, Message: fmt.Sprintf("%s runs, but does not pass its %s probe.", s.title(c), probe), Evidence: []string{evidence},
			Advice: advice + " Check the probe's port and path. If the application is only slow to start, raise spec.timeout in the HelmRelease.", Commands: commands,
		}
	}
	return nil
}
