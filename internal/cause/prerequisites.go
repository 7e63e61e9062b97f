package cause

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// suspended comes before any failure, since somebody may have suspended the release to stop that very upgrade.
func suspended(s *suspect) *Cause {
	if !s.hr.Spec.Suspend || s.hr.DeletionTimestamp != nil {
		return nil
	}
	c := &Cause{
		Reason: Suspended, Message: "The release is suspended, so Flux does nothing for it.",
		Advice: "Find out why it was suspended, and then resume it.", Commands: []Command{s.retry()},
	}
	if holder := flux.Holder(s.hr); holder != "" {
		c.Advice, c.Commands = "Remediation "+holder+" holds it. Do not resume it yourself.", []Command{s.ours("status")}
	} else if managers := kube.ManagersOf(s.hr, "spec", "suspend"); len(managers) > 0 {
		c.Evidence = []string{strings.Join(managers, " or ") + " has set spec.suspend."}
	}
	return c
}

// specUnseen says that all of the status is about an earlier spec.
func specUnseen(s *suspect) *Cause {
	ready := conditions.Get(s.hr, meta.ReadyCondition)
	if ready == nil || s.hr.Spec.Suspend || s.hr.DeletionTimestamp != nil || conditions.Has(s.hr, meta.ReconcilingCondition) ||
		max(ready.ObservedGeneration, s.hr.Status.ObservedGeneration, s.hr.Status.LastAttemptedGeneration) >= s.hr.Generation {
		return nil
	}
	return &Cause{
		Reason: NotReconciled, Message: "helm-controller has not yet looked at the release's latest spec.",
		Advice: "If the change is not brand new, see whether helm-controller runs.", Commands: []Command{findHelmController},
	}
}

func invalidSpec(s *suspect) *Cause {
	c := &Cause{Reason: InvalidSpec, Commands: []Command{describe(s.ref)}}
	switch s.readyReason() {
	case meta.InvalidCELExpressionReason:
		c.Message, c.Advice = "Flux cannot use one of the release's CEL expressions.", "Correct it in spec.healthCheckExprs or spec.dependsOn."
	case "AccessDenied":
		c.Message = "helm-controller does not let the release use its chart's source."
		c.Advice = "If the source is in another namespace, put it beside the HelmRelease. An ExternalArtifact needs helm-controller's feature gate of that name."
	default:
		return nil
	}
	return c
}

func (f *facts) waitsForSource() bool {
	return slices.Contains([]string{"SourceNotReady", helmv2.ArtifactFailedReason}, f.readyReason())
}

// source returns the object that serves the release's chart.
func (f *facts) source() kube.Ref {
	kind, key := flux.SourceOf(f.hr)
	return sourceRef(kind, key.Namespace, key.Name)
}

// repository returns the source that a HelmChart is built from. It has no name if there is none.
func (f *facts) repository(chart *kube.Object) kube.Ref {
	if f.hr.Spec.Chart != nil {
		ref := f.hr.Spec.Chart.Spec.SourceRef
		return sourceRef(ref.Kind, cmp.Or(ref.Namespace, f.hr.Namespace), ref.Name)
	}
	if chart == nil {
		return kube.Ref{}
	}
	return sourceRef(kube.Text(chart, "spec.sourceRef.kind"), chart.GetNamespace(), kube.Text(chart, "spec.sourceRef.name"))
}

// conditionOf returns the status, the reason and the message of any object's condition.
func conditionOf(obj *kube.Object, kind string) (status, reason, message string) {
	for _, c := range kube.Items(kube.Value(obj, "status.conditions")) {
		if c["type"] == kind {
			c := &kube.Object{Object: c}
			return kube.Text(c, "status"), kube.Text(c, "reason"), kube.Text(c, "message")
		}
	}
	return "", "", ""
}

func sourceNotReady(s *suspect) *Cause {
	if !s.waitsForSource() {
		return nil
	}
	// The repository comes first, since a chart fails with it.
	for _, ref := range []kube.Ref{s.repository(s.found[s.source()]), s.source()} {
		obj := s.found[ref]
		c := &Cause{Reason: SourceNotReady, Object: ref, Commands: []Command{describe(ref)}}
		if s.isMissing(ref) {
			c.Message, c.Advice = fmt.Sprintf("The chart's source, %s, does not exist.", short(ref)), "Create it, or correct the name and the namespace in the HelmRelease."
			c.Commands = []Command{kubectl("", "get", strings.ToLower(ref.GroupKind().String()), "-A")}
			return c
		}
		if obj == nil {
			continue
		}
		status, reason, message := conditionOf(obj, meta.ReadyCondition)
		c.Message, c.Detail = fmt.Sprintf("The chart's source, %s, is not Ready.", short(ref)), message
		switch {
		// A HelmRepository of this type has no status.
		case status == "True", kube.Text(obj, "spec.type") == "oci":
			continue
		case kube.Value(obj, "spec.suspend") == true:
			c.Advice = "It is suspended. Find out why, and then resume it."
		case status == "":
			c.Advice = "source-controller has not reported on it. See whether that controller runs."
		case reason == "InvalidChartReference":
			c.Advice = "Check the chart's name and version against what the repository has."
		default:
			c.Advice = "Mend what it reports. Flux then goes on by itself."
		}
		if reason != "" {
			c.Evidence = []string{"Its Ready condition has the reason " + reason + "."}
		}
		return c
	}
	c := &Cause{
		Reason: SourceNotReady, Message: "Flux could not get the release's chart.", Commands: []Command{describe(s.ref)},
		Advice: "Flux keeps trying. If the source is Ready, see whether helm-controller can reach source-controller, and whether the artifact is a valid chart.",
	}
	if s.source().Name != "" {
		c.Object, c.Commands = s.source(), append(c.Commands, describe(s.source()))
	}
	return c
}

// short names one of Flux's objects without its group.
func short(ref kube.Ref) string { return ref.Kind + " " + ref.Namespace + "/" + ref.Name }

var valuesReference = regexp.MustCompile(`(Secret|ConfigMap) chart values reference '([a-z0-9-]+)/([a-z0-9][a-z0-9.-]*)'(?: with key '([\w.-]+)')?: (key not found$|\w+ "[^"]+" not found$|resource not found$)?`)

// valuesNotReady quotes nothing of Flux's message, since a parser's error can have any part of the values.
func valuesNotReady(s *suspect) *Cause {
	if s.readyReason() != "ValuesError" {
		return nil
	}
	m := valuesReference.FindStringSubmatch(s.readyMessage())
	if m == nil {
		return &Cause{Reason: ValuesNotReady, Message: "Flux cannot put the release's values together.", Advice: "Check spec.valuesFrom.", Commands: []Command{describe(s.ref)}}
	}
	ref := kube.Ref{APIVersion: "v1", Kind: m[1], Namespace: m[2], Name: m[3]}
	c := &Cause{Reason: ValuesNotReady, Object: ref, Commands: []Command{describe(ref)}}
	switch m[5] {
	case "":
		c.Message = fmt.Sprintf("Flux cannot read values from the key %s of %s.", m[4], ref)
		c.Advice, c.Commands = "The key must hold YAML, or one value if the entry has a targetPath. Flux's condition has the details.", []Command{describe(s.ref)}
	case "key not found":
		c.Message, c.Advice = fmt.Sprintf("%s has no key %s, which spec.valuesFrom asks for.", ref, m[4]), "Add the key, or set the entry's valuesKey. Flux then goes on by itself."
	default:
		c.Message = fmt.Sprintf("%s does not exist, and spec.valuesFrom names it.", ref)
		c.Advice = "Create it in the HelmRelease's namespace, or see why whatever makes it has not. Flux then goes on by itself."
		c.Commands = []Command{kubectl(ref.Namespace, "get", strings.ToLower(ref.Kind))}
	}
	return c
}

// cannotConnect reports whether Flux has failed before it could read Helm's storage.
func (f *facts) cannotConnect() bool {
	return slices.Contains([]string{"RESTClientError", "ResourceManagerError", "FactoryError", "StateError"}, f.readyReason()) && !flux.IsDrifted(f.hr)
}

func storageForbidden(s *suspect) *Cause {
	if !s.cannotConnect() {
		return nil
	}
	return lacksRight(s.readyMessage())
}

var noConnection = regexp.MustCompile(`cluster unreachable|dial tcp|x509|Unauthorized|provide credentials|i/o timeout|context deadline exceeded`)

func clusterUnreachable(s *suspect) *Cause {
	config := s.hr.Spec.KubeConfig
	if !s.cannotConnect() || s.readyReason() != "RESTClientError" && !noConnection.MatchString(s.readyMessage()) {
		return nil
	}
	c := &Cause{
		Reason: ClusterUnreachable, Message: "Flux cannot connect to the release's cluster.",
		Advice: "Flux keeps trying. See whether the API server is up.", Commands: []Command{describe(s.ref)},
	}
	if config != nil && config.SecretRef != nil {
		c.Object = secrets.In(s.hr.Namespace).Named(config.SecretRef.Name)
		c.Message = fmt.Sprintf("Flux cannot connect to the release's cluster with the kubeconfig in %s.", c.Object)
		c.Advice = "See whether the Secret exists, whether its credentials are still valid, and whether that cluster is up. Flux keeps trying."
		c.Commands = append(c.Commands, describe(c.Object))
	}
	return c
}

// leftPending is for an attempt that has outlasted all of its time limits.
func leftPending(s *suspect) *Cause {
	if !s.isUnderWay() {
		return nil
	}
	age := s.now.Sub(s.attempt.Attempt.Started)
	// Helm waits once for the objects, and for each hook's deletion and its run.
	if age < time.Duration(2*len(s.attempt.Hooks)+1)*s.timeout()+2*time.Minute {
		return nil
	}
	return &Cause{
		Reason: PendingRelease, Message: fmt.Sprintf("Helm's revision %d has been pending for %s, which is past its timeout.", s.attempt.Attempt.Revision, duration.HumanDuration(age)),
		Advice:   "helm-controller was probably stopped during the attempt. Once it runs, it unlocks the release and upgrades again by itself. Do not delete Helm's Secret.",
		Commands: []Command{findHelmController},
	}
}

func attempting(s *suspect) *Cause {
	if !flux.IsAttempting(s.hr) || !conditions.Has(s.hr, meta.ReadyCondition) || s.hr.DeletionTimestamp != nil || s.failure != "" {
		return nil
	}
	return &Cause{
		Reason: Progressing, Message: "Flux is still working on the release.",
		Evidence: []string{quote("Flux says", conditions.GetMessage(s.hr, meta.ReconcilingCondition))},
		Advice:   "Wait for the outcome. What is not ready yet may still become so.", Commands: []Command{s.ours("status")},
	}
}
