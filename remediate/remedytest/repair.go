package remedytest

import (
	"testing"

	"github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/internal/replace"
)

// Repair is a test case. It has a refused field, and the specs of the live object, the target and the repaired copy.
type Repair struct{ Field, Live, Target, Want string }

// Check repairs an object of the remedy's first kind, and compares the result. It needs no control plane.
func (c Repair) Check(t *testing.T, of *remedy.Remedy) {
	t.Helper()
	g, kind := gomega.NewWithT(t), of.Kinds[0]
	parse := func(spec string) *kube.Object {
		obj := &kube.Object{}
		g.Expect(yaml.Unmarshal([]byte("{kind: "+kind.Name+", spec: "+spec+"}"), &obj.Object)).To(gomega.Succeed())
		return obj
	}
	live := parse(c.Live)
	r := replace.Replacement{Change: &replace.Change{Target: parse(c.Target), Fields: []string{c.Field}}, Handling: kind.Handling}
	g.Expect(r.Repaired(live)).To(gomega.Equal(parse(c.Want)))
	g.Expect(live).To(gomega.Equal(parse(c.Live)), "the live object is left as it is")
}
