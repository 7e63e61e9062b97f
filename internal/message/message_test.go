package message

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

const (
	addressError = `spec.clusterIP: Invalid value: "None": field is immutable`
	webRefused   = `Service "web" is invalid: ` + addressError
	webSummary   = "Service web update-only [spec.clusterIP]"
)

// written has the shapes that today's server and clients no longer print, and those that people make.
var written = []struct{ name, text, want string }{
	{"nothing", "", ""},
	{"time-out", "Error: UPGRADE FAILED: context deadline exceeded", ""},
	{"prose", "the selector field is immutable, so my chart is invalid: what now?", ""},
	{"Helm 2", `Cannot patch Service: "web" (` + webRefused + ")", webSummary},
	{"old kubectl", "The Service \"web\" is invalid.\n" + addressError, webSummary},
	{"kubectl edit", "# services \"web\" was not valid:\n# * " + addressError, webSummary},
	{"no quotes", "Service web is invalid: " + addressError, webSummary},
	{"single quotes", "Service 'web' is invalid: " + addressError, webSummary},
	{"CSV", `"` + strings.ReplaceAll(webRefused, `"`, `""`) + `"`, webSummary},
	{"repeated in a title", addressError + "\n\n" + webRefused + "\n" + webRefused, webSummary},
	{"no name", "Service is invalid: " + addressError, "Service  update-only [spec.clusterIP]"},
	{"field error alone", addressError, "  update-only [spec.clusterIP] likely Service"},
	{"title and reason", "cannot patch \"a\" with kind StorageClass\nForbidden: updates to parameters are forbidden.", "StorageClass a update-only []"},
	{"elided value", `Job.batch "a" is invalid: spec.template: ... field is immutable`, "Job a update-only [spec.template]"},
	{"cut in the value", `Job.batch "a" is invalid: spec.template: Invalid value: core.PodTemplateSpec{ObjectMeta:v1.Obj`, "Job a update-only [spec.template]"},
	{"cut in the reason", strings.TrimSuffix(webRefused, "table"), webSummary},
	{"cut before the reason", `Service "web" is invalid: spec.po`, "Service web unknown []"},
	{
		"script in a dump",
		`Job.batch "a" is invalid: spec.template: Invalid value: core.PodSpec{Args:[]string{"case $1 in a) ;; b) echo }}: && c;; esac"}}: field is immutable`,
		"Job a update-only [spec.template]",
	},
	{
		"empty selector",
		`Deployment.apps "a" is invalid: spec.selector: Invalid value: v1.LabelSelector{MatchLabels:map[string]string(nil)}: empty selector is invalid for deployment`,
		"Deployment a invalid [spec.selector]",
	},
	{
		"one name in two namespaces",
		"server-side apply failed for object a/web /v1, Kind=Service: " + webRefused +
			" && server-side apply failed for object b/web /v1, Kind=Service: " + webRefused,
		"Service a/web update-only [spec.clusterIP]; Service b/web update-only [spec.clusterIP]",
	},
	{"Kustomization", "Service/shop/web dry-run failed (Invalid): " + webRefused, "Service shop/web update-only [spec.clusterIP]"},
	{"Kustomization, shortened", "Service/shop/web dry-run failed (Invalid): " + addressError, "Service shop/web update-only [spec.clusterIP]"},
	{
		"unknown answer beside a known one",
		`cannot patch "a" with kind Role: etcdserver: request timed out && failed to replace object: ` + webRefused,
		"Role a unknown []; " + webSummary + " replaced",
	},
	{"hook", "pre-upgrade hooks failed: warning: Hook pre-upgrade shop/web.yaml failed: " + webRefused, webSummary + " hook"},
	{
		"another group's Service",
		`Service.serving.example.com "web" is invalid: spec.zone: Forbidden: cannot be changed`,
		"Service web update-only [spec.zone] custom",
	},
	{
		"webhook with a whole Status",
		`admission webhook "v.example.com" denied the request: Queue.mq.example.com "a" is invalid: [spec.size: Forbidden: shrinking is not supported, spec.name: Required value]`,
		"Queue a update-only [spec.size] custom invalid[spec.name]",
	},
	{
		"webhook after a mention",
		`failed to sync Queue/orders: admission webhook "v.example.com" denied the request: cannot change spec.durable`,
		"Queue orders update-only [spec.durable]",
	},
	{
		"Go diff",
		"PersistentVolumeClaim \"a\" is invalid: spec: Forbidden: spec is immutable after creation except resources.requests for bound claims\n" +
			"  core.PersistentVolumeClaimSpec{\n- \tStorageClassName: &\"slow\",\n+ \tStorageClassName: nil,\n  }",
		"PersistentVolumeClaim a update-only [spec] changed[spec.storageClassName] emptied[spec.storageClassName]",
	},
	{
		"Go diff with the sides swapped",
		"PersistentVolumeClaim \"a\" is invalid: spec: Forbidden: is immutable after creation except resources.requests for bound claims\n" +
			"  \tResources: core.ResourceRequirements{},\n- \tStorageClassName: &\"quick\",\n+ \tStorageClassName: &\"\",\n  }",
		"PersistentVolumeClaim a update-only [spec] changed[spec.storageClassName]",
	},
	{"stale copy", `Service "web" is invalid: metadata.uid: Invalid value: "1": field is immutable`, "Service web invalid [metadata.uid]"},
	{"no right to update", `ingresses.networking.k8s.io "a" is forbidden: User "b" cannot update resource "ingresses"`, "Ingress a unauthorized []"},
	{"custom plural", `policies.example.com "a" is forbidden: exceeded quota: q`, "Policy a over-quota [] custom"},
	{"conflict", `Operation cannot be fulfilled on deployments.apps "a": the object has been modified`, "Deployment a conflict []"},
	{
		"comment after an ordinary error",
		"Service \"web\" is invalid: spec.ports[0].port: Invalid value: 0: must be between 1 and 65535\nMaybe the port is immutable?",
		"Service web invalid [spec.ports[0].port]",
	},
	{
		"next key of a log",
		`{"error":"Service \"web\" is invalid: spec.type: Forbidden: no node ports here","msg":"cannot update service"}`,
		"Service web invalid [spec.type]",
	},
	{
		"secret that looks like grammar",
		`Secret "a" is invalid: data[key]: Invalid value: "hunter2: Forbidden: x": must be JSON`,
		"Secret a invalid [data[key]]",
	},
}

func TestWrittenErrors(t *testing.T) {
	for _, c := range written {
		t.Run(c.name, func(t *testing.T) {
			NewWithT(t).Expect(summary(c.text)).To(Equal(c.want))
		})
	}
}

func TestWordingDecides(t *testing.T) {
	for reason, want := range map[string]bool{
		"may not be changed in an update.":                          true,
		"field cannot be modified once set":                         true,
		"field cannot be cleared once set":                          true,
		"field cannot be set once created":                          true,
		"item may not be removed":                                   true,
		"pod updates may not add or remove containers":              true,
		"update from non-nil value to nil is forbidden":             true,
		"only additions are allowed (no mutations or deletions)":    true,
		"must be less than or equal to previous value":              true,
		"may not be decreased from 3":                               true,
		"can only be modified in tandem with spec.parallelism":      true,
		"primary clusterIP can not be unset":                        true,
		"failed rule: self >= oldSelf":                              true,
		"Immutable":                                                 true,
		"it's not possible to change the engine":                    true,
		"failed rule: self >= 1":                                    false,
		"must be specified for an update":                           false,
		"cannot be set on create":                                   false,
		"may not be used when `type` is 'ClusterIP'":                false,
		"rollingUpdate is not allowed with one replica":             false,
		"updateStrategy Never is not supported":                     false,
		"tags must be immutable digests":                            false,
		"cannot be changed while a backup is in progress":           false,
		"no new finalizers can be added if the object is being cut": false,
	} {
		refusals := Parse(`The Queue "a" is invalid: spec.size: Invalid value: 1: ` + reason)
		NewWithT(t).Expect(refusals).To(ConsistOf(HaveField("Immutable", want)), reason)
	}
}

func TestCutShort(t *testing.T) {
	g := NewWithT(t)
	g.Expect(CutShort(strings.Repeat("a", 32765) + "...")).To(BeTrue())
	g.Expect(CutShort(strings.Repeat("a", 32764) + "\uFFFD...")).To(BeTrue())
	g.Expect(CutShort(strings.Repeat("a", 32768))).To(BeFalse())
	g.Expect(CutShort("waiting...")).To(BeFalse())
}

func FuzzParse(f *testing.F) {
	for name := range captured {
		f.Add(readCaptured(f, name))
	}
	for _, c := range written {
		f.Add(c.text)
	}
	f.Fuzz(checkInvariants)
}

// Pieces of real errors, joined at random, reach corners of the grammar that random bytes do not.
func TestSplicedErrors(t *testing.T) {
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(captured)) {
		texts = append(texts, readCaptured(t, name))
	}
	for _, c := range written {
		texts = append(texts, c.text)
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		var b strings.Builder
		for range 1 + random.IntN(5) {
			text := texts[random.IntN(len(texts))]
			text = text[random.IntN(min(len(text), 200)+1):]
			b.WriteString(text[:min(len(text), random.IntN(120))])
		}
		checkInvariants(t, b.String())
	}
}

func checkInvariants(t *testing.T, text string) {
	seen := map[objectKey]bool{}
	for _, r := range Parse(text) {
		key := objectKey{r.Kind, r.Namespace, r.Name}
		words := r.Kind + r.Namespace + r.Name + strings.Join(r.Fields, "")
		switch {
		case seen[key]:
			t.Errorf("%v is listed twice", key)
		case r.Cause == "" || r.Immutable != (r.Cause == UpdateOnly):
			t.Errorf("cause %q with Immutable %t", r.Cause, r.Immutable)
		case strings.ContainsFunc(words, func(c rune) bool { return c <= ' ' }):
			t.Errorf("control codes in %q", words)
		}
		seen[key] = true
	}
}

// BenchmarkParse shows the growth: each text's MB/s should be the same at both sizes.
func BenchmarkParse(b *testing.B) {
	for name, unit := range map[string]string{
		"real":         readCaptured(b, "selector-and-job-helm4"),
		"subjects":     `A "a" is invalid`,
		"non-subjects": "is invalid dry-run failed ",
		"field-errors": "a: Invalid value: {",
		"escapes":      `\\\\[1`,
	} {
		for size, bytes := range map[string]int{"32KiB": 32 << 10, "1MiB": 1 << 20} {
			text := strings.Repeat(unit, bytes/len(unit))
			b.Run(name+"/"+size, func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					Parse(text)
				}
			})
		}
	}
}

// With white space taken out, a namespace can look like the words before it.
func TestNamespaceThatReadsLikeTheWrapper(t *testing.T) {
	for _, namespace := range []string{"object-storage", "objects", "failed-for-object"} {
		NewWithT(t).Expect(Parse(`server-side apply failed for object ` + namespace + `/web /v1, Kind=Service: ` +
			`Service "web" is invalid: spec.clusterIPs[0]: Invalid value: ["None"]: may not change once set`)).To(
			ConsistOf(And(HaveField("Namespace", namespace), HaveField("Name", "web"), HaveField("Immutable", true))))
	}
}
