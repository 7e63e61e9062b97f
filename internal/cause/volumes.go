package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/pvc"
)

func classOf(claim *corev1.PersistentVolumeClaim) kube.Ref {
	return kube.Ref{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass", Name: ptr.Deref(claim.Spec.StorageClassName, "")}
}

func (s *suspect) claimRef(name string) kube.Ref { return kube.Claims.In(s.ref.Namespace).Named(name) }

func (s *suspect) namespace() *namespace { return s.namespaces[s.ref.Namespace] }

// claim returns a pod's claim, or nil. For a pod that is gone, it may be the chart's claim that went with it.
func (s *suspect) claim(name string) *corev1.PersistentVolumeClaim {
	claim := s.namespace().claims[name]
	if own := s.chart[s.claimRef(name).ID()]; claim == nil && s.recalled && own.Object != nil && !s.top().precedesManifest() {
		return kube.As[corev1.PersistentVolumeClaim](own.Object)
	}
	return claim
}

func claimNotBound(s *suspect) *Cause {
	if !s.ref.Is(kube.Claims) || s.live == nil {
		return nil
	}
	claim := kube.As[corev1.PersistentVolumeClaim](s.live)
	if c := s.unbound(claim); c != nil {
		return c
	}
	mounts := func(other *suspect) bool {
		return isWorkload(other.ref) && pvc.VolumeFor(other.template(), claim.Name) != ""
	}
	if ns := s.namespace(); ns.pods == nil || len(ns.users[claim.Name]) > 0 || slices.ContainsFunc(s.suspects, mounts) {
		return nil
	}
	return &Cause{
		Reason: ClaimPending, Message: fmt.Sprintf("%s gets its volume only once a pod uses it, and no pod does. Flux waits for it all the same.", s.ref),
		Evidence: []string{"Its class has the binding mode WaitForFirstConsumer."},
		Advice:   "Have a pod mount it, give it a class that binds at once, or leave it out of the chart. If only a later Job uses it, set disableWait under spec.install and spec.upgrade.",
		Commands: []Command{describe(s.ref)},
	}
}

// unbound says why a claim has no volume. It returns nil for one that has, or that only waits for its pod to be scheduled.
func (s *suspect) unbound(claim *corev1.PersistentVolumeClaim) *Cause {
	ref, class := s.claimRef(claim.Name), classOf(claim)
	events := s.namespace().events[claim.UID]
	if claim.UID == "" {
		events = s.namespace().eventsOf(ref, nil, s.started())
	}
	failed := lastEvent(events, "ProvisioningFailed", "VolumeMismatch", "FailedBinding").Message
	lazy := lastEvent(events, "WaitForFirstConsumer", "WaitForPodScheduled").Reason != "" ||
		s.found[class] != nil && kube.Text(s.found[class], "volumeBindingMode") == "WaitForFirstConsumer"
	c := &Cause{Reason: ClaimPending, Object: ref, Message: fmt.Sprintf("%s is Pending, because it gets no volume.", ref), Commands: []Command{describe(ref)}}
	switch {
	case claim.Status.Phase == corev1.ClaimBound:
		return nil
	case claim.Annotations[v1alpha1.MoveAnnotation] != "":
		c.Message = fmt.Sprintf("%s is part of the move %s, and the other claim has the volume.", ref, claim.Annotations[v1alpha1.MoveAnnotation])
		c.Advice = "Delete neither claim. The controller hands the volume over once the workloads use only this one. See whether it runs, and read the release's events."
		c.Commands = []Command{describe(s.self())}
	case claim.Status.Phase == corev1.ClaimLost:
		c.Reason, c.Message = ClaimLost, fmt.Sprintf("%s has lost its volume %s.", ref, claim.Spec.VolumeName)
		c.Advice = "Find out what has become of that volume before you delete anything. A new claim would start empty."
	case claim.Spec.VolumeName != "":
		c.Message = fmt.Sprintf("%s is Pending, because it cannot bind to the volume %s that it names.", ref, claim.Spec.VolumeName)
		c.Evidence = []string{quote("Kubernetes says", failed)}
		c.Advice = "That volume must exist, be free, and match the claim's class, size and access modes. A Released volume still names its old claim."
		c.Commands = []Command{kubectl("", "describe", "persistentvolume", claim.Spec.VolumeName)}
	case s.isMissing(class):
		c.Message = fmt.Sprintf("%s is Pending, because its %s does not exist.", ref, class)
		c.Advice = "Create the class, or name another in the values. A claim's class cannot change, so another class needs a new claim."
		c.Commands = []Command{kubectl("", "get", "storageclass")}
	case class.Name == "" && (claim.UID != "" || failed != ""):
		c.Message = fmt.Sprintf("%s is Pending, because it has no StorageClass, and no existing volume fits it.", ref)
		c.Advice, c.Commands = "Name a class in the values, give the cluster a default class, or create a volume for it.", []Command{kubectl("", "get", "storageclass")}
	case s.found[class] != nil && strings.Contains(failed, fmt.Sprintf("%q not found", class.Name)):
		c.Reason, c.Message = Progressing, fmt.Sprintf("%s was missing for %s, and exists now.", class, ref)
		c.Advice = "Kubernetes tries again by itself. If the claim stays Pending, see whether the provisioner of its class runs."
	case failed != "":
		c.Detail, c.Advice = failed, "Mend what its provisioner reports."
	case lazy && claim.Annotations["volume.kubernetes.io/selected-node"] == "":
		return nil
	default:
		c.Evidence = []string{quote("Kubernetes says", lastEvent(events, "ExternalProvisioning").Message)}
		c.Advice = "See whether the provisioner of its class runs, and read its log. A class without a provisioner needs a volume made by hand."
	}
	return c
}

// claimTerminating warns first, since whatever lets the claim go may erase its volume.
func (s *suspect) claimTerminating(claim *corev1.PersistentVolumeClaim) *Cause {
	c := s.heldBack(s.claimRef(claim.Name), claim)
	var users []string
	for _, pod := range s.namespace().users[claim.Name] {
		if pod.Spec.NodeName != "" {
			users = append(users, pod.Name)
		}
	}
	if users != nil {
		c.Message = fmt.Sprintf("%s is being deleted, and stays only because pod %s still uses it.", c.Object, kube.ListSome(users, 3))
		c.Advice = "No new pod can use it, and the deletion cannot be taken back. The claim goes when that pod does, and Helm's next attempt then makes an empty one."
	}
	if volume := claim.Spec.VolumeName; volume != "" {
		c.Advice += " If you need its data, first set its volume to Retain, as below."
		c.Commands = append([]Command{kubectl("", "patch", "persistentvolume", volume, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)}, c.Commands...)
	}
	return c
}

func podLacksClaim(s *suspect) *Cause {
	// A claim that has gone with its pod shows no state, so the scheduler must have spoken of it.
	said := strings.ToLower(s.scheduling().Message)
	if !awaitsSetup(s.pod) || s.namespace().claims == nil || s.recalled && !strings.Contains(said, "persistentvolumeclaim") && !strings.Contains(said, "volumebinding") {
		return nil
	}
	for name := range pvc.Of(&s.pod.Spec) {
		switch claim := s.claim(name); {
		case claim == nil:
			return s.lacks(need{Ref: s.claimRef(name)}, s.ref.String())
		case claim.DeletionTimestamp != nil:
			return s.claimTerminating(claim)
		default:
			if c := s.unbound(claim); c != nil {
				return c
			}
		}
	}
	return nil
}

// holder returns a claim that the pod shares with another pod which is not done with it, and that pod.
func (s *suspect) holder(counts func(*corev1.PersistentVolumeClaim, *corev1.Pod) bool) (string, *corev1.Pod) {
	for name := range pvc.Of(&s.pod.Spec) {
		claim := s.claim(name)
		for _, other := range s.namespace().users[name] {
			if claim != nil && other.UID != s.pod.UID && other.Spec.NodeName != "" && !kube.PodEnded(other) && counts(claim, other) {
				return name, other
			}
		}
	}
	return "", nil
}

func isExclusive(claim *corev1.PersistentVolumeClaim) bool {
	return !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany)
}

func volumeInUse(s *suspect) *Cause {
	said, attach := s.scheduling().Message, lastEvent(s.events, "FailedAttachVolume", "SuccessfulAttachVolume").Message
	var name string
	var other *corev1.Pod
	switch {
	case s.scheduling().Status == corev1.ConditionFalse && (!s.recalled || strings.Contains(said, string(corev1.ReadWriteOncePod))):
		name, other = s.holder(func(claim *corev1.PersistentVolumeClaim, _ *corev1.Pod) bool {
			return slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
		})
	// Many drivers let two nodes mount a ReadWriteOnce volume, so only this event shows that this one does not.
	case s.awaitsSandbox() && strings.Contains(attach, "Multi-Attach"):
		said = attach
		name, other = s.holder(func(claim *corev1.PersistentVolumeClaim, other *corev1.Pod) bool {
			return isExclusive(claim) && other.Spec.NodeName != s.pod.Spec.NodeName
		})
	}
	if other == nil {
		return nil
	}
	top := s.top()
	c := &Cause{
		Reason: VolumeInUse, Message: fmt.Sprintf("%s waits for the volume of claim %s, which pod %s has.", s.ref, name, other.Name),
		Evidence: []string{quote("Kubernetes says", said)},
		Advice:   "The claim's access mode does not let them share it. Give each its own claim, or use ReadWriteMany.", Commands: []Command{describe(s.claimRef(name))},
	}
	switch {
	case other.DeletionTimestamp != nil:
		c.Advice, c.Commands = "That pod is being deleted. If it does not go, see whether its node is up.", []Command{describe(s.ref.Named(other.Name))}
	case top.ref.Is(kube.Deployments) && slices.Contains(s.namespace().olderPodsOf(top, s.pod), other) && replicasOf(top) <= 1:
		c.Advice = "A rolling update keeps the old pod until the new one is Ready, so it never ends. Set the Deployment's strategy to Recreate in the values."
		if !s.recalled {
			c.Advice += " The command below does that on the live object, which stops the old pod at once."
			c.Commands = []Command{on("patch", top.ref, "-p", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)}
		}
	}
	return c
}

func replicasOf(workload *suspect) int64 {
	replicas, _ := kube.Value(cmp.Or(workload.live, workload.object.Want), "spec.replicas").(int64)
	return replicas
}

func mountFailed(s *suspect) *Cause {
	failed := lastEvent(s.events, "FailedMount", "FailedMapVolume", "FailedAttachVolume")
	// After a failed attachment, the kubelet reports only that its own wait has ended.
	if attach := lastEvent(s.events, "FailedAttachVolume", "SuccessfulAttachVolume"); attach.Type == corev1.EventTypeWarning {
		failed = attach
	} else if failed.Reason == "FailedAttachVolume" {
		return nil
	}
	if !s.awaitsSandbox() || failed.Message == "" || lastSeen(lastEvent(s.events, "Pulling", "FailedCreatePodSandBox")).After(lastSeen(failed)) {
		return nil
	}
	// A driver's error may repeat its mount options, with their credentials.
	return &Cause{
		Reason: MountFailed, Message: fmt.Sprintf("%s cannot start, because one of its volumes cannot be mounted.", s.ref), Detail: failed.Message,
		Advice: adviceBy(failed.Message, "Mend what the pod's events report. The storage driver's log on that node may say more.",
			wording{"multi-attach", "Another node still has the volume. See which pod uses it there, or whether that node is down."},
			wording{`" not found`, "Create the object that it names, or correct the name in the values."},
			wording{"non-existent", "Add the key that it names, or correct the name in the values."}),
		Commands: []Command{s.describe()},
	}
}
