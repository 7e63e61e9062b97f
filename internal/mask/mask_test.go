package mask_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

func knowing(values ...string) *mask.Mask {
	m := &mask.Mask{}
	m.Add(values...)
	return m
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func asJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// Each has the letters Q and Z in every part, and no text around them has.
var passwords = []string{
	"QZQZ", "QZ7QZ7QZ", `Q<Z>&"Q'Z\nQ\Z`, "QZäQZ\u00a0Q🔑Z", "nQZ QZ:QZ/QZ@", "QZone QZ\nQZtwo QZ\n  QZthree\n", strings.Repeat("QZ long ", 30) + "QZ",
}

func TestEverySpellingIsHidden(t *testing.T) {
	for name, spell := range map[string]func(string) string{
		"plain": func(s string) string { return s },
		"JSON":  func(s string) string { return asJSON(s) },
		"Go":    func(s string) string { return fmt.Sprintf("%+q", s) },
		"twice": func(s string) string { return fmt.Sprintf("%q", asJSON(map[string]string{"a": s})) },
		"URL":   url.QueryEscape,
		"path":  func(s string) string { return `domain\` + s },
		"YAML": func(s string) string {
			data, _ := yaml.Marshal(map[string]any{"a": map[string]string{"b": s}})
			return string(data)
		},
		"one line": func(s string) string { return kube.Shorten(s, 1000) },
	} {
		for _, password := range passwords {
			masked := knowing(password).Text("before " + spell(password) + " after")
			NewWithT(t).Expect(masked).To(And(HavePrefix("before "), HaveSuffix(" after"), ContainSubstring(mask.Hidden), Not(MatchRegexp("[QZ]"))), "%s %q", name, password)
		}
	}
}

func TestNoCutLeavesAPart(t *testing.T) {
	for _, password := range passwords[:2] {
		m := knowing(password)
		for pad := range 40 {
			text := strings.Repeat("a", pad) + "=" + password + "," + strings.Repeat("b", 40-pad)
			NewWithT(t).Expect(m.Text(kube.Shorten(text, 35))).NotTo(MatchRegexp("[QZ]"))
		}
	}
	long := passwords[len(passwords)-1]
	g, m := NewWithT(t), knowing(long, "a1b2c3d4e5f6g7h8i9")
	g.Expect(m.Text(kube.Shorten("said: "+kube.Shorten(long, 100), 50))).To(MatchRegexp(`^said: \(hidden\) +\.\.\. \(hidden\)$`))
	g.Expect(m.Text(long[:30] + "…")).To(Equal("(hidden)…"))
	g.Expect(m.Text("label a1b2c3d4e5f6g7")).To(Equal("label (hidden)"), "after a template's trunc")
	g.Expect(m.Text(kube.Shorten(encode("x"+long), 60))).NotTo(MatchRegexp(`\w{7}`))
}

func TestBase64IsHiddenInEachAlignment(t *testing.T) {
	for _, password := range passwords {
		g, m := NewWithT(t), knowing(password)
		g.Expect(m.Text("is " + encode(password))).To(Equal("is (hidden)"))
		for _, before := range []string{"u:", "us:", "use:"} {
			g.Expect(m.Text("is "+encode(before+password+"@host"))).To(Equal("is (hidden)"), "%q", password)
			g.Expect(m.Text("is "+encode(asJSON([]string{before, encode(before + password)})))).To(Equal("is (hidden)"), "%q", password)
		}
	}
}

func TestPartsOfAFileAreHidden(t *testing.T) {
	m := knowing("postgres://app:letmein@db/shop", `{"auths": {"r": {"password": "p@ss-word"}}}`, "[db]\npassword = s3cr3t99\nlevel")
	NewWithT(t).Expect(m.Text("letmein, p@ss-word, s3cr3t99, level")).To(Equal("(hidden), (hidden), (hidden), level"))
}

func TestLargeRenderHidesAKeyAndNothingElse(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	armour := func(size int) string {
		data := make([]byte, size)
		_, _ = random.Read(data)
		return string(pem.EncodeToMemory(&pem.Block{Type: "KEY", Bytes: data}))
	}
	key, other := armour(2000), armour(30000)
	g, m := NewWithT(t), knowing(key)
	g.Expect(m.Value("data", other)).To(Equal(other))
	g.Expect(m.Value("data", "key: |\n  "+strings.ReplaceAll(key, "\n", "\n  "))).To(Equal("key: |\n  (hidden)\n  "))
	g.Expect(m.Value("data", encode(key))).To(Equal(mask.Hidden))
	g.Expect(m.Value("data", strings.Split(key, "\n")[3])).To(Equal(mask.Hidden))
}

func TestNumbersAreHidden(t *testing.T) {
	g, m := NewWithT(t), &mask.Mask{}
	for _, text := range mask.Leaves(map[string]any{"pin": float64(73519284), "port": int64(5432)}) {
		m.Add(text)
	}
	g.Expect(m.Text("73519284 7.3519284e+07 5432 154321")).To(Equal("(hidden) (hidden) (hidden) 154321"))
	g.Expect(m.Object(map[string]any{"a": int64(73519284), "b": int64(3)})).To(Equal(map[string]any{"a": mask.Hidden, "b": int64(3)}))
}

func TestCommonWordsLeaveAPlanReadable(t *testing.T) {
	g, m := NewWithT(t), knowing("true", "10Gi", "ReadWriteMany", "harbor", "data", "stop", "hidden", "1", "hunter2")
	m.KeepNames("harbor", "data-harbor-0")
	const told = "harbor stops, and data-harbor-0 becomes ReadWriteMany with 10Gi in 1 pass: true"
	g.Expect(m.Text(told)).To(Equal(told))
	g.Expect(m.Text(m.Text("hunter2"))).To(Equal(mask.Hidden))
	g.Expect(m.Value("spec.selector", "app=harbor")).To(Equal("app=harbor"))
	g.Expect(m.Value("parameters", `{"password":"harbor"}`)).To(Equal(`{"password":"(hidden)"}`))
	g.Expect(m.Object(map[string]any{"metadata": map[string]any{"name": "harbor"}, "stop": map[string]any{"hunter2": "harbor"}})).To(
		Equal(map[string]any{"metadata": map[string]any{"name": "harbor"}, "stop": map[string]any{mask.Hidden: mask.Hidden}}))
}

func TestBlindMaskHidesWhatMayBeAValue(t *testing.T) {
	g, m := NewWithT(t), &mask.Mask{Blind: true}
	g.Expect(m.Text(`spec.a: Invalid value: "QZ": field is immutable`)).To(Equal("spec.a: Invalid value: (hidden)"))
	g.Expect(m.Text(`admission webhook "w" denied the request: QZ is weak`)).NotTo(ContainSubstring("QZ"))
	g.Expect(m.Value("parameters", "QZ")).To(Equal(mask.Hidden))
	g.Expect(m.Value("spec.accessModes", "ReadWriteMany")).To(Equal("ReadWriteMany"))
	m.Published(&v1alpha1.RemediationStatus{Message: "saved"})
	g.Expect(m.Value("parameters", "saved")).To(Equal("saved"))
}

func TestErrorsAndLogs(t *testing.T) {
	g, m := NewWithT(t), knowing("hunter2")
	err := fmt.Errorf("hunter2: %w", fs.ErrNotExist)
	g.Expect(m.Error(err)).To(And(MatchError(fs.ErrNotExist), MatchError(HavePrefix("(hidden): "))))
	var lines []string
	log := mask.Logger(funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}), func() *mask.Mask { return m })
	log.WithName("a").WithValues("k", "hunter2").Info("hunter2", "why", errors.New("hunter2"))
	log.Error(err, "hunter2", "list", []string{"hunter2"})
	g.Expect(lines).To(And(HaveLen(2), HaveEach(And(ContainSubstring(mask.Hidden), Not(ContainSubstring("hunter2"))))))
}

// A new text in the status fails this test until it is masked, or listed here as one that the controller looks up.
func TestEachTextOfAStatusIsMaskedOrNeeded(t *testing.T) {
	needed := []string{
		"PlanID", "Remedies", "Restore", "Parent", "Blockers.Kind", "Blockers.Namespace", "Blockers.Name", "Steps.ID",
		"Conditions.Type", "Conditions.Reason", "Approval.Annotation", "Approval.Value", "Approval.Manager", "Approval.User",
		"Run.HoldDigest", "Run.Inputs", "Run.Shield.Kustomization", "Run.Shield.Revision", "Run.Retreat.To", "Progress.Claim", "Progress.Activity",
		"Backups.Namespace", "Backups.Name", "Backups.Claim", "Undelivered.Key", "Undelivered.Type", "Undelivered.Reason",
		"Installation.Namespace", "Installation.Lease", "Installation.Selector", "Scope.Change", "Scope.Disruptions",
	}
	var visit func(v reflect.Value, path string, text func(string, reflect.Value))
	visit = func(v reflect.Value, path string, text func(string, reflect.Value)) {
		switch {
		case v.Type() == reflect.TypeFor[string]():
			text(strings.TrimPrefix(path[1:], "Plan."), v)
		case v.Kind() == reflect.Pointer:
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			visit(v.Elem(), path, text)
		case v.Kind() == reflect.Slice:
			if v.IsNil() {
				v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			}
			visit(v.Index(0), path, text)
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				if field := v.Type().Field(i); field.IsExported() {
					visit(v.Field(i), path+"."+field.Name, text)
				}
			}
		}
	}
	var status v1alpha1.RemediationStatus
	want := func(path, value string) string {
		if slices.Contains(needed, path) {
			return "a name with hunter2"
		}
		return "a text with " + value
	}
	visit(reflect.ValueOf(&status).Elem(), "", func(path string, v reflect.Value) { v.SetString(want(path, "hunter2")) })
	knowing("hunter2").Status(&status)
	visit(reflect.ValueOf(&status).Elem(), "", func(path string, v reflect.Value) {
		NewWithT(t).Expect(v.String()).To(Equal(want(path, mask.Hidden)), path)
	})
}
