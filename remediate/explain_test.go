package remediate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/message"
)

// errorText returns the parser's captured error of that name, or the text itself if it is no name.
func errorText(t *testing.T, nameOrText string) string {
	t.Helper()
	if strings.Contains(nameOrText, " ") {
		return nameOrText
	}
	data, err := os.ReadFile("../internal/message/testdata/" + nameOrText + ".txt")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return string(data)
}

func TestExplainBlockers(t *testing.T) {
	const claimRefused = `PersistentVolumeClaim "a" is invalid: spec: Forbidden: spec is immutable after creation`
	for _, c := range []struct {
		text   string
		remedy v1alpha1.Remedy
		advice string
	}{
		{"service-headless-helm3", v1alpha1.RecreateService, `add "recreate-service=web" to the HelmRelease's helm-remediator.dev/allow`},
		{
			`failed to replace object: Service "x" is invalid: spec.clusterIP: Invalid value: "": field is immutable`,
			"", `^The request blanks the address.*Turn off force.*leave an empty clusterIP out`,
		},
		{`spec.clusterIP: Invalid value: "None": field is immutable`, v1alpha1.RecreateService, `a Service's refusal.*add "recreate-service" to`},
		{"statefulset-helm4", v1alpha1.OrphanStatefulSet, "statefulset-claims"},
		{"updates to statefulset spec for fields other than 'replicas' are forbidden", v1alpha1.OrphanStatefulSet, "StatefulSet's refusal"},
		{"on-delete-helm4", v1alpha1.SwitchStrategy, "nothing is deleted"},
		{"recreate-helm4", v1alpha1.SwitchStrategy, "nothing is deleted"},
		{
			`Deployment.apps "a" is invalid: [spec.strategy.rollingUpdate: Forbidden: may not be specified when strategy type is 'Recreate', ` +
				`spec.replicas: Invalid value: -1: must be positive, spec.selector: Invalid value: {}: field is immutable]`,
			v1alpha1.OrphanWorkload, `also found fault with spec.replicas.*"orphan-workload=a, switch-strategy=a"`,
		},
		{"job-force-helm3", v1alpha1.RerunJob, `^The cause would come back.*Turn off force`},
		{"role-ref-helm3", v1alpha1.RecreateObject, `add "recreate-object" to`},
		{"secret-kubectl", v1alpha1.RecreateObject, "snapshot"},
		{"csi-driver-helm3", v1alpha1.RecreateObject, "recreate-object=disk.example.com"},
		{"claim-access-mode-helm3", v1alpha1.MigratePVC, "differs in spec.accessModes"},
		{"claim-class-helm4", v1alpha1.MigratePVC, "differs in spec.storageClassName"},
		{"claim-grow-helm3", v1alpha1.MigratePVC, "allowVolumeExpansion"},
		{"claim-shrink-helm4", v1alpha1.MigratePVC, "Do not delete the claim"},
		{claimRefused, v1alpha1.MigratePVC, "migrate-pvc=a"},

		{"failed to replace object: " + claimRefused, "", "blanks the bound claim's volumeName.*Turn off force"},
		{claimRefused + "\n- VolumeName: \"a\",\n+ VolumeName: \"\",", "", "Turn off force"},
		{"claim-force-helm3", "", "Turn off force"},
		{"claim-empty-class-helm3", "", "empties the claim's storageClassName"},
		{"claim-volume-mode-helm3", "", "cannot change spec.volumeMode of a claim"},
		{"claim-volume-name-helm3", "", "cannot change spec.volumeName of a claim"},
		{"pod-helm3", "", "Change the pod's owner.*patch .* instead of replacing"},
		{"volume-helm3", "", "Retain"},
		{"cel-mixed-helm4", "", "Revert the change to spec.engine.*fault with spec.tier"},
		{`Job.batch.example.com "a" is invalid: spec.template: Forbidden: is immutable`, "", "Only the controller of this kind"},
		{`pre-upgrade hooks failed: Job.batch "a" is invalid: spec.completions: Invalid value: 2: field is immutable`, v1alpha1.DeleteHook, "before-hook-creation"},
		{`cannot patch "a" with kind Service: admission webhook "w" denied the request: owners cannot be changed`, "", "No remedy covers this change"},
		{`The CustomResourceDefinition "a.b.c" is invalid: spec.scope: Invalid value: "Cluster": field is immutable`, "", "deletes every object"},
		{
			`The CustomResourceDefinition "a.b.c" is invalid: status.storedVersions[0]: Invalid value: "v1": must appear in spec.versions`,
			v1alpha1.TrimStoredVersions, "Do not delete the definition",
		},
		{`Widget.example.com "a" is invalid: spec: Invalid value: "object": zone is immutable`, "", "--recreate-kinds"},
		{`RuntimeClass.node.k8s.io "a" is invalid: handler: Invalid value: "b": field is immutable`, v1alpha1.RecreateStateless, "snapshot"},
	} {
		g := NewWithT(t)
		e := Explain(errorText(t, c.text))
		g.Expect(e.LookAlikes).To(BeEmpty(), c.text)
		g.Expect(e.Blockers).To(HaveLen(1), c.text)
		g.Expect(e.Blockers[0].Remedy).To(Equal(c.remedy), c.text)
		g.Expect(e.Blockers[0].FullAdvice()).To(MatchRegexp(c.advice), c.text)
		g.Expect(strings.Contains(e.Blockers[0].FullAdvice(), v1alpha1.AllowAnnotation)).To(Equal(c.remedy != ""), c.text)
	}
}

func TestExplainLookAlikes(t *testing.T) {
	for text, advice := range map[string]string{
		"not-quantity-on-create-helm3":                                "bad quantity. Deleting the claim would not help",
		"not-quantity-helm3":                                          "bad quantity. Deleting the claim would not help",
		"not-recreate-on-create-helm3":                                "a create with the same values would be refused",
		"not-rbac-helm3":                                              "lacks the permission",
		"not-webhook-down-helm3":                                      "did not answer",
		"not-policy-helm3":                                            "admission rule",
		`pods "a" is forbidden: exceeded quota: q`:                    "Raise the quota",
		`cannot patch "a" with kind Role: EOF`:                        "paste the whole error",
		`Apply failed with 1 conflict: conflict with "a": .spec.size`: "owns one of its fields: a.",
	} {
		g := NewWithT(t)
		e := Explain(errorText(t, text))
		g.Expect(e.Blockers).To(BeEmpty(), text)
		g.Expect(e.LookAlikes).To(ConsistOf(HaveField("Advice", And(ContainSubstring(advice), ContainSubstring("would not help")))), text)
	}
}

func TestExplainOtherStalls(t *testing.T) {
	for text, want := range map[string]struct {
		name   string
		remedy v1alpha1.Remedy
		advice string
	}{
		`cannot patch "a" with kind Service: Service "a" is invalid: spec.ports[1].name: Duplicate value: "http"`: {"a", v1alpha1.DropField, "One patch"},
		`Deployment.apps "a" is invalid: spec.template.spec.containers[0].env[0].valueFrom: Invalid value: "": may not be specified when value is not empty`: {
			"a", v1alpha1.DropField, `"drop-field=a"`,
		},
		`failed to create resource: Service "b" is invalid: spec.ports[0].nodePort: Invalid value: 30777: provided port is already allocated`: {
			"b", v1alpha1.MakeWay, `predecessor.*add "make-way" to`,
		},
		`admission webhook "w" denied the request: host "a" and path "/" is already defined in ingress shop/old`: {"", v1alpha1.MakeWay, "predecessor"},
		`pre-upgrade hooks failed: warning: Hook pre-upgrade a/b.yaml failed: 1 error occurred: * jobs.batch "c" already exists`: {
			"c", v1alpha1.DeleteHook, "before-hook-creation",
		},
		`Secret "d" in namespace "e" exists and cannot be imported into the current release: invalid ownership metadata; annotation validation error: ` +
			`key "meta.helm.sh/release-name" must equal "f": current value is "g"`: {"d", v1alpha1.AdoptObject, "Helm release g"},
		"pre-upgrade hooks failed: timed out waiting for the condition":               {"", "", "does not say why"},
		"UPGRADE FAILED: another operation (install/upgrade/rollback) is in progress": {"", "", "upgrades again by itself"},
		"Failed to perform remediation: missing target release for rollback":          {"", "", "maxHistory"},
		`no matches for kind "PodSecurityPolicy" in version "policy/v1beta1"`:         {"", "", "does not serve"},
		"Helm upgrade failed for release a/b: context deadline exceeded":              {"", "", "probably because an object did not become ready"},
	} {
		g, e := NewWithT(t), Explain(text)
		g.Expect(append(e.Blockers, e.LookAlikes...)).To(BeEmpty(), text)
		g.Expect(e.Stalls).To(ConsistOf(And(HaveField("Name", want.name), HaveField("Remedy", want.remedy), HaveField("FullAdvice()", MatchRegexp(want.advice)))), text)
	}
}

func TestExplainUsesItsContext(t *testing.T) {
	const (
		selector = `Deployment.apps "web" is invalid: spec.selector: Invalid value: {}: field is immutable`
		claim    = `PersistentVolumeClaim "data" is invalid: spec: Forbidden: spec is immutable after creation`
		upgrade  = "Helm upgrade failed for release a/b with chart b@2: "
		rollback = "Helm rollback to previous release a/b.v1 with chart b@1 failed: "
	)
	for _, c := range []struct{ text, want string }{
		{rollback + `cannot patch "web" with kind Deployment: ` + selector, `^Deployment web \[\] It is the rollback`},
		{`Rollback "b" failed: ` + claim, `^PersistentVolumeClaim data \[\] It is the rollback`},
		{rollback + claim + "\n" + upgrade + selector, `^Deployment web \[orphan-workload\].*\nPersistentVolumeClaim data \[\] It is the rollback`},
		{rollback + selector + "\n" + upgrade + selector, `^Deployment web \[orphan-workload\].*$`},
		{"Deployment/a/web dry-run failed (Invalid): " + selector, `^Deployment web \[\] .*probably .*kustomize-controller.*force: enabled instead.$`},
		{"PersistentVolumeClaim/a/data dry-run failed (Invalid): " + claim, `^PersistentVolumeClaim data \[\] .*Do not turn on .*delete data.$`},
		{"unable to determine cluster state: Deployment/a/web dry-run failed (Invalid): " + selector, `^Deployment web \[orphan-workload\]`},
		{
			`pre-upgrade hooks failed: warning: Hook pre-upgrade a/b.yaml failed: object is being deleted: jobs.batch "c" already exists`,
			`^Job c \[\] An old object of this name is being deleted already.*$`,
		},
		{`failed to create resource: object is being deleted: services "c" already exists`, `^Service c \[\] An old object .*$`},
		{`secrets "c" is forbidden: unable to create new content in namespace a because it is being terminated`, `^Secret c \[\] .* being deleted already`},
		{
			`Service "c" is invalid: metadata.finalizers: Forbidden: no new finalizers can be added if the object is being deleted, found new finalizers []string{"a"}`,
			`^Service c \[\] .* being deleted already`,
		},
		{
			upgrade + `create: failed to create: Secret "sh.helm.release.v1.b.v2" is invalid: data: Too long: may not be more than 1048576 bytes`,
			`^  \[\] Helm's record .* what takes the room.*$`,
		},
		{upgrade + `create: failed to create: Request entity too large: limit is 3145728`, `^  \[\] Helm's record .*$`},
		{
			upgrade + `unable to build kubernetes objects from current release manifest: resource mapping not found for name: "w" namespace: "" from "": ` +
				`no matches for kind "Widget" in version "example.com/v1"`,
			`^Widget  \[\] The deployed revision has this kind in example.com/v1.*$`,
		},
		{
			upgrade + "timeout waiting for: [StatefulSet/a/db status: 'InProgress', Widget/w status: 'Unknown']",
			`^StatefulSet db \[\] .*does not say why.*\nWidget w \[\] .*$`,
		},
		{"UPGRADE FAILED: resource Deployment/a/web not ready. status: InProgress, message: Available: 0/1", `^Deployment web \[\] .*does not say why.*$`},
		{upgrade + "client rate limiter Wait returned an error: rate: Wait(n=1) would exceed context deadline", `^  \[\] A wait has failed, probably`},
	} {
		e := Explain(c.text)
		var lines []string
		for _, f := range slices.Concat(e.Blockers, e.Stalls, e.LookAlikes) {
			lines = append(lines, fmt.Sprintf("%s %s [%s] %s", f.Kind, f.Name, f.Remedy, f.FullAdvice()))
		}
		NewWithT(t).Expect(strings.Join(lines, "\n")).To(MatchRegexp(c.want), c.text)
	}
}

func TestExplainThroughEscapesAndCuts(t *testing.T) {
	const refusal = `Service "web" is invalid: spec.clusterIP: Invalid value: "None": field is im`
	for _, text := range []string{
		"\x1b(B\x1b[m" + refusal + "mutable\n", "\x1b]0;title\x07\x1b[?25l\x1b7" + refusal + "mutable", `\u001b(B\u001b[m` + refusal + "mutable",
		refusal, "  - message: '" + refusal + "'\n    observedGeneration: 2\n", "    message: |-\n      " + refusal + "\n    reason: UpgradeFailed\n",
		"    message: '" + strings.Replace(refusal, "field is", "field\n      is", 1) + "...'\n    reason: UpgradeFailed\n",
	} {
		NewWithT(t).Expect(Explain(text).Blockers).To(ConsistOf(And(HaveField("Kind", "Service"), HaveField("Name", "web"))), text)
	}
}

func TestExplainDescribesEveryRemedy(t *testing.T) {
	for _, r := range remedies {
		NewWithT(t).Expect(r.Explain(message.Refusal{}).Does).NotTo(BeEmpty(), string(r.Name))
	}
}

func TestExplainKeepsSecretValuesOut(t *testing.T) {
	for _, text := range []string{
		`Secret "a" is invalid: data[key]: Invalid value: "hunter2": field is immutable`,
		`Secret "a" is invalid: data[key]: Invalid value: "hunter2: Forbidden: x": must be JSON`,
		`cannot patch "a" with kind Secret:  "" is invalid: patch: Invalid value: "{\"data\":{\"key\":\"hunter2\"}}": illegal base64 data`,
		`cannot patch "a" with kind Secret: admission webhook "w" denied the request: spec.hunter2 cannot be changed`,
	} {
		NewWithT(t).Expect(fmt.Sprint(Explain(text))).To(And(ContainSubstring("Secret"), Not(ContainSubstring("hunter2"))))
	}
}

// The parser's tests check these model-labelled reports' objects and fields. Some also label the remedy.
func TestExplainPublicReports(t *testing.T) {
	data, err := os.ReadFile("../../shared/messages.jsonl")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("no public reports beside the repository")
	}
	g := NewWithT(t)
	g.Expect(err).NotTo(HaveOccurred())
	type label struct {
		Kind, Name string
		Remedy     *v1alpha1.Remedy
	}
	for decoder := json.NewDecoder(bytes.NewReader(data)); decoder.More(); {
		var report struct {
			ID, Text string
			Blockers []label
		}
		g.Expect(decoder.Decode(&report)).To(Succeed())
		explained := Explain(report.Text)
		got := explained.Blockers
		// The labels include what only a rollback was refused for, and that gets no remedy.
		for _, stall := range explained.Stalls {
			if strings.HasPrefix(stall.Advice, "It is the rollback") {
				g.Expect(stall.Remedy).To(BeEmpty(), report.ID)
				if !slices.ContainsFunc(got, func(f Finding) bool { return f.Kind == stall.Kind && f.Name == stall.Name }) {
					report.Blockers = slices.DeleteFunc(report.Blockers, func(l label) bool { return l.Kind == stall.Kind && l.Name == stall.Name })
				}
			}
		}
		g.Expect(got).To(HaveLen(len(report.Blockers)), report.ID)
		for i, want := range report.Blockers {
			g.Expect(got[i].Advice).NotTo(BeEmpty(), report.ID)
			// The label has the remedy for the field, where a plan is Blocked over the blank value.
			if strings.HasPrefix(got[i].Advice, "The request blanks the address") {
				g.Expect(got[i].Remedy).To(BeEmpty(), report.ID)
			} else if want.Remedy != nil {
				g.Expect(got[i].Remedy).To(Equal(*want.Remedy), report.ID)
			}
		}
	}
}
