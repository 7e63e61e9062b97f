package cause

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

var (
	secrets         = kube.Ref{APIVersion: "v1", Kind: "Secret"}
	configMaps      = kube.Ref{APIVersion: "v1", Kind: "ConfigMap"}
	serviceAccounts = kube.Ref{APIVersion: "v1", Kind: "ServiceAccount"}
)

// need is an object without which a pod cannot start, or one key of it.
type need struct {
	kube.Ref
	key string
}

// needsOf returns the ConfigMaps and Secrets that a pod does not call optional.
func needsOf(namespace string, spec *corev1.PodSpec) (needs []need) {
	add := func(kind kube.Ref, name string, optional *bool, items ...corev1.KeyToPath) {
		if ptr.Deref(optional, false) {
			return
		}
		needs = append(needs, need{Ref: kind.In(namespace).Named(name)})
		for _, item := range items {
			needs = append(needs, need{kind.In(namespace).Named(name), item.Key})
		}
	}
	mounted := map[string]bool{}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, mount := range c.VolumeMounts {
			mounted[mount.Name] = true
		}
		for _, from := range c.EnvFrom {
			if ref := from.ConfigMapRef; ref != nil {
				add(configMaps, ref.Name, ref.Optional)
			}
			if ref := from.SecretRef; ref != nil {
				add(secrets, ref.Name, ref.Optional)
			}
		}
		for _, env := range c.Env {
			from := ptr.Deref(env.ValueFrom, corev1.EnvVarSource{})
			if ref := from.ConfigMapKeyRef; ref != nil {
				add(configMaps, ref.Name, ref.Optional, corev1.KeyToPath{Key: ref.Key})
			}
			if ref := from.SecretKeyRef; ref != nil {
				add(secrets, ref.Name, ref.Optional, corev1.KeyToPath{Key: ref.Key})
			}
		}
	}
	for _, volume := range spec.Volumes {
		// The kubelet does not set up a volume that no container mounts.
		if !mounted[volume.Name] {
			continue
		}
		if v := volume.ConfigMap; v != nil {
			add(configMaps, v.Name, v.Optional, v.Items...)
		}
		if v := volume.Secret; v != nil {
			add(secrets, v.SecretName, v.Optional, v.Items...)
		}
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if v := source.ConfigMap; v != nil {
				add(configMaps, v.Name, v.Optional, v.Items...)
			}
			if v := source.Secret; v != nil {
				add(secrets, v.Name, v.Optional, v.Items...)
			}
		}
	}
	return needs
}

// onlyKeys returns a ConfigMap or a Secret without its values, so that no rule can show one.
func onlyKeys(obj *kube.Object) *kube.Object {
	keys := map[string]any{}
	for _, field := range []string{"data", "binaryData", "stringData"} {
		entries, _ := kube.Value(obj, field).(map[string]any)
		for key := range entries {
			keys[key] = ""
		}
	}
	return &kube.Object{Object: map[string]any{"data": keys}}
}

func hasKey(obj *kube.Object, key string) bool {
	keys, _ := kube.Value(obj, "data").(map[string]any)
	_, has := keys[key]
	return has || key == ""
}

// isUnmet reports whether a need is known not to be met. If the attempt is over and undone, the chart's objects count as they were then.
func (s *suspect) isUnmet(n need, inRetrospect bool) bool {
	if own := s.chart[n.ID()]; inRetrospect && own.Object != nil && (own.isHook || !s.top().precedesManifest()) {
		return !hasKey(onlyKeys(own.Object), n.key)
	}
	obj, known := s.found[n.Ref]
	return known && (obj == nil || !hasKey(obj, n.key))
}

// precedesManifest reports whether the object is a hook that runs before Helm creates the chart's other objects.
func (s *suspect) precedesManifest() bool {
	return s.hook != nil && slices.Contains(s.hook.Events, "pre-"+string(s.action()))
}

// lacks returns the cause for a need that is not met.
func (s *suspect) lacks(n need, user string) *Cause {
	c := &Cause{
		Reason: MissingReference, Object: n.Ref, Message: fmt.Sprintf("%s does not exist, and is needed by %s.", n.Ref, user),
		Advice:   "Create it, or correct its name in the values. If a controller should make it, see why that has not.",
		Commands: []Command{kubectl(n.Namespace, "get", strings.ToLower(n.Kind))},
	}
	if n.key != "" {
		c.Message = fmt.Sprintf("%s has no key %s, which is needed by %s.", n.Ref, n.key, user)
		c.Advice, c.Commands = "Add the key, or correct its name in the values.", []Command{describe(n.Ref)}
	}
	switch own := s.chart[n.ID()]; {
	case own.Object == nil || !hasKey(onlyKeys(own.Object), n.key):
	case own.isHook:
		c.Advice = "The chart makes it as a hook. Check its events, its weight and its delete policy, so that it exists while it is needed."
	case s.top().precedesManifest():
		c.Advice = "The chart has it, but Helm applies it only after this hook. Make it a hook too, with a lower weight, or create it beforehand."
	default:
		c.Advice = "The chart has it, so it was deleted or changed after Helm had applied it. Helm's next attempt applies it again."
	}
	return c
}

// awaitsSetup reports whether the kubelet has yet to create one of a pod's containers.
func awaitsSetup(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending || slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason != crashLoopBackOff
	})
}

var absent = regexp.MustCompile(`(configmap|secret) "([a-z0-9][a-z0-9.-]*)" not found|couldn't find key \S+ in (ConfigMap|Secret) [a-z0-9-]+/([a-z0-9][a-z0-9.-]*)|references non-existent`)

// complaint returns what the kubelet has said of a missing ConfigMap, Secret or key, or "".
func (s *suspect) complaint() string {
	if c := s.waiting("CreateContainerConfigError"); c != nil && absent.MatchString(c.State.Waiting.Message) {
		return c.State.Waiting.Message
	}
	if text := lastEvent(s.events, "FailedMount").Message; s.awaitsSandbox() && absent.MatchString(text) {
		return text
	}
	return ""
}

func podLacksConfig(s *suspect) *Cause {
	// An init container may be the one to create what the others need.
	if !awaitsSetup(s.pod) || s.complaint() == "" && (s.recalled || !s.awaitsSandbox()) {
		return nil
	}
	for _, n := range needsOf(s.ref.Namespace, &s.pod.Spec) {
		if s.isUnmet(n, s.recalled) {
			c := s.lacks(n, s.ref.String())
			c.Evidence = []string{quote("The kubelet says", s.complaint())}
			return c
		}
	}
	return nil
}

// configHasArrived is for a complaint of the kubelet's that the cluster no longer bears out.
func configHasArrived(s *suspect) *Cause {
	needs := needsOf(s.ref.Namespace, &s.pod.Spec)
	if s.complaint() == "" || len(needs) == 0 || slices.ContainsFunc(needs, func(n need) bool { return s.found[n.Ref] == nil && s.chart[n.ID()].Object == nil }) {
		return nil
	}
	if s.recalled {
		return s.passed(quote("All that the pod needs exists now. The kubelet had said", s.complaint()))
	}
	return &Cause{
		Reason: Progressing, Message: fmt.Sprintf("%s has lacked a ConfigMap or a Secret, and all that it needs exists now.", s.ref),
		Evidence: []string{quote("The kubelet had said", s.complaint())},
		Advice:   "The kubelet tries again by itself, within about two minutes.", Commands: []Command{describe(s.ref)},
	}
}

// templateLacksConfig is for an attempt that was undone so long ago that its events are gone.
func templateLacksConfig(s *suspect) *Cause {
	// A Job or a custom resource of the attempt may have made what is missing now.
	makes := func(o release.Object) bool {
		ref := kube.RefTo(o.Want)
		return o.Changes() && (ref.Is(kube.Jobs) || !kube.IsBuiltIn(ref.GroupKind().Group))
	}
	if !s.undone || s.attempt == nil || !isWorkload(s.ref) || s.hook != nil || len(s.parts) > 0 || slices.ContainsFunc(s.attempt.Objects, makes) {
		return nil
	}
	for _, n := range needsOf(s.ref.Namespace, s.template()) {
		if s.isUnmet(n, true) {
			return s.lacks(n, "the new pods of "+s.ref.String())
		}
	}
	return nil
}
