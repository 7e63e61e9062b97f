package message

import "strings"

// builtInKinds lists, by group, the kinds that charts commonly hold.
// It only settles doubts: where a broken line's kind starts, and which kind a plural stands for.
var builtInKinds = map[string]string{
	"": `ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate
		ReplicationController ResourceQuota Secret Service ServiceAccount`,
	"admissionregistration.k8s.io": `MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration
		ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration`,
	"apiextensions.k8s.io":         "CustomResourceDefinition",
	"apiregistration.k8s.io":       "APIService",
	"apps":                         "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
	"autoscaling":                  "HorizontalPodAutoscaler",
	"batch":                        "CronJob Job",
	"certificates.k8s.io":          "CertificateSigningRequest",
	"coordination.k8s.io":          "Lease",
	"discovery.k8s.io":             "EndpointSlice",
	"extensions":                   "", // This group once held workloads and ingresses.
	"flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
	"networking.k8s.io":            "Ingress IngressClass NetworkPolicy ServiceCIDR",
	"node.k8s.io":                  "RuntimeClass",
	"policy":                       "PodDisruptionBudget PodSecurityPolicy",
	"rbac.authorization.k8s.io":    "ClusterRole ClusterRoleBinding Role RoleBinding",
	"resource.k8s.io":              "DeviceClass ResourceClaim ResourceClaimTemplate",
	"scheduling.k8s.io":            "PriorityClass",
	"storage.k8s.io":               "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
}

// groupOf maps a built-in kind to its group, and kindOf maps each way of writing a kind to that kind.
var groupOf, kindOf = indexKinds()

func indexKinds() (groups, kinds map[string]string) {
	groups, kinds = map[string]string{}, map[string]string{}
	for group, list := range builtInKinds {
		for kind := range strings.FieldsSeq(list) {
			groups[kind], kinds[kind], kinds[plural(kind)] = group, kind, kind
		}
	}
	return groups, kinds
}

func plural(kind string) string {
	lower := strings.ToLower(kind)
	switch {
	case kind == "Endpoints":
		return lower
	case strings.HasSuffix(lower, "s"):
		return lower + "es"
	case strings.HasSuffix(lower, "y"):
		return lower[:len(lower)-1] + "ies"
	}
	return lower + "s"
}

// guessKind turns a custom resource's plural into a kind. It cannot restore the capitals inside the name.
func guessKind(resource string) string {
	switch {
	case strings.HasSuffix(resource, "ies"):
		resource = strings.TrimSuffix(resource, "ies") + "y"
	case strings.HasSuffix(resource, "sses"):
		resource = strings.TrimSuffix(resource, "es")
	default:
		resource = strings.TrimSuffix(resource, "s")
	}
	return strings.ToUpper(resource[:min(1, len(resource))]) + resource[min(1, len(resource)):]
}

func isCustom(group string) bool {
	_, builtIn := builtInKinds[group]
	return !builtIn
}

// kindRef is a kind as the text gave it.
type kindRef struct {
	kind    string
	custom  bool
	guessed bool // The kind was guessed from a plural.
	length  int  // This many bytes were read.
}

// maxKind bounds the length of a kind, and maxName bounds that of a name or a group.
const (
	maxKind = 63
	maxName = 253
)

// kindBefore reads the `Kind`, `Kind.group` or `resources.group` with which the text ends.
func kindBefore(t text) kindRef {
	t = t.tail(maxKind + maxName)
	if ref, ok := builtInBefore(t); ok {
		return ref
	}
	start := t.wordStart(isNameByte)
	// Groups have no capitals, so the last capital is in the kind.
	capital := start + strings.LastIndexFunc(t.s[start:], func(r rune) bool { return isUpper(byte(r)) })
	if capital < start {
		resource, group, _ := strings.Cut(t.s[start:], ".")
		if group == "" || !strings.HasSuffix(resource, "s") {
			return kindRef{}
		}
		return kindRef{guessKind(resource), isCustom(group), true, len(t.s) - start}
	}
	rest, group, _ := strings.Cut(t.s[capital:], ".")
	end := capital + len(rest)
	start = kindStart(t.slice(0, end))
	return kindRef{kind: t.s[start:end], custom: isCustom(group), length: len(t.s) - start}
}

// kindStart finds the start of a kind that is not built in, which may follow another line's last word.
func kindStart(t text) int {
	start := t.wordStart(isAlnum)
	for i := len(t.s) - 1; i > start; i-- {
		if t.breakAt(i) && isUpper(t.s[i]) && strings.HasSuffix(t.s[:i], "The") {
			return i
		}
	}
	for start < len(t.s) && !isUpper(t.s[start]) {
		start++
	}
	return start
}

// builtInBefore reads the longest built-in kind or resource, with or without a group, with which the text ends.
func builtInBefore(t text) (kindRef, bool) {
	const longest = len("validatingadmissionpolicybindings.admissionregistration.k8s.io")
	for i := max(0, len(t.s)-longest); i < len(t.s); i++ {
		if i > 0 && t.gaps[i] == 0 && (isLetter(t.s[i-1]) || !isUpper(t.s[i]) && isNameByte(t.s[i-1])) {
			continue
		}
		word, group, _ := strings.Cut(t.s[i:], ".")
		if kind := kindOf[word]; kind != "" && !isCustom(group) && !continuesKind(t, i) {
			return kindRef{kind: kind, length: len(t.s) - i}, true
		}
	}
	return kindRef{}, false
}

// continuesKind reports whether the line break at i fell inside a kind, as in kubectl's "The Sealed|Secret".
func continuesKind(t text, i int) bool {
	if !t.breakAt(i) || strings.HasSuffix(t.s[:i], "The") {
		return false
	}
	start := kindStart(t.slice(0, i))
	return start < i && strings.HasSuffix(t.s[:start], "The")
}
