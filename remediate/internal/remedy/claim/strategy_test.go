package claim_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

func set(class, size string) string {
	return remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(class, size, "data"))
}

func TestEachStrategyIsChosenAndRuns(t *testing.T) {
	t.Parallel()
	web := remedytest.Web("data")
	for name, c := range map[string]struct {
		from, to, claim, strategy, impact, want string
		backups                                 int
	}{
		"unbound, from a template": {set(apitest.Never, "1Gi"), set(apitest.Standard, "1Gi"), "data-db-0",
			"discard", "the StatefulSet makes it anew", "1Gi, ReadWriteOnce, class standard", 0},
		"unbound, from the chart": {
			remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: never"), remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: standard"),
			"data", "recreate", "nothing is copied", "1Gi, ReadWriteOnce, class standard", 0},
		"a class that expands": {set(apitest.Expandable, "1Gi"), set(apitest.Expandable, "2Gi"), "data-db-0",
			"expand", "Nothing stops", "2Gi, ReadWriteOnce, class expandable", 0},
		"a class that does not": {set(apitest.Standard, "1Gi"), set(apitest.Standard, "2Gi"), "data-db-0",
			"warm-copy", "then stops pod db-0", "2Gi, ReadWriteOnce, class standard", 1},
		"a device": {
			remedytest.Claim("data", corev1.ReadWriteOnce, "volumeMode: Block") + web, remedytest.Claim("data", corev1.ReadWriteMany, "volumeMode: Block") + web,
			"data", "cold-copy", "because the claim is a raw block volume", "1Gi, ReadWriteMany, class standard", 1},
		"one pod at a time": {remedytest.Claim("data", corev1.ReadWriteOncePod, "") + web, shared + web, "data",
			"cold-copy", "Stops Deployment web for the whole copy", "1Gi, ReadWriteMany, class standard", 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := remedytest.Planned(t, c.from, c.to, remedytest.MigrateClaims)
			r.Expect(r.Status.Blockers).To(ContainElement(And(HaveField("Name", c.claim), HaveField("Impact", ContainSubstring(c.impact)))))
			r.Expect(r.Frozen.Parts).To(ContainElement(HaveField("Work", ContainSubstring(`"strategy":%q`, c.strategy))))
			r.Finish()
			r.NS.Settle()
			r.Expect(kube.DescribeClaim(apitest.Get[corev1.PersistentVolumeClaim](r.NS, c.claim))).To(Equal(c.want))
			r.Expect(r.Status.Backups).To(HaveLen(c.backups))
		})
	}
}

func TestWhatCannotMoveBlocks(t *testing.T) {
	t.Parallel()
	const (
		block = "volumeMode: Block"
		pod   = "---\n{apiVersion: v1, kind: Pod, metadata: {name: shell}, spec: {containers: [{name: c, image: c}], " +
			"volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}\n"
	)
	for words, c := range map[string][2]string{
		"cannot be copied to a smaller one": {
			remedytest.Claim("data", corev1.ReadWriteOnce, block), strings.Replace(remedytest.Claim("data", corev1.ReadWriteOnce, block), "1Gi", "1Mi", 1)},
		"class absent does not exist": {exclusive, remedytest.Claim("data", corev1.ReadWriteOnce, "storageClassName: absent")},
		"has no controller":           {exclusive + pod, shared + pod},
	} {
		t.Run(words, func(t *testing.T) {
			r := remedytest.Installed(t, c[0])
			r.Plan(c[1])
			r.ExpectBlocked(words)
		})
	}
}
