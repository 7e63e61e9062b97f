package release

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// storage is Helm's Secrets.
type storage struct {
	client.Reader
	secrets []corev1.Secret
}

func (s *storage) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*corev1.SecretList).Items = s.secrets
	return nil
}

func (s *storage) add(version int, status string, record []byte) {
	var compressed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	_, _ = writer.Write(record)
	_ = writer.Close()
	s.secrets = append(s.secrets, corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"version": fmt.Sprint(version), "status": status}},
		Data:       map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, compressed.Bytes())},
	})
}

// captured is what a real helm-controller left after four attempts, each rolled back: revisions 5 to 9.
func captured(g Gomega, controller string) *storage {
	data, err := os.ReadFile("testdata/harbor-" + controller + ".json")
	g.Expect(err).NotTo(HaveOccurred())
	var capture struct{ Revisions []json.RawMessage }
	g.Expect(json.Unmarshal(data, &capture)).To(Succeed())
	s := &storage{}
	for _, record := range capture.Revisions {
		var head struct {
			Version int
			Info    struct{ Status string }
		}
		g.Expect(json.Unmarshal(record, &head)).To(Succeed())
		s.add(head.Version, head.Info.Status, record)
	}
	return s
}

var harbor = Ref{Name: "harbor", Namespace: "target", ChartVersion: "1.2.0"}

func accessModes(obj *unstructured.Unstructured) []string {
	modes, _, _ := unstructured.NestedStringSlice(obj.Object, "spec", "accessModes")
	return modes
}

func TestTargetIsTheFailureNotTheRollback(t *testing.T) {
	g := NewWithT(t)
	for controller, method := range map[string]Method{"v1.4.5": ThreeWayPatch, "v1.6.2": ServerSideApply} {
		target, err := failedTarget(t, captured(g, controller), harbor)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(target).To(And(HaveField("Latest", 9), HaveField("Method", method), HaveField("Description", ContainSubstring("is invalid"))))
		claim := target.Objects[0]
		g.Expect(accessModes(claim.Want)).To(ConsistOf("ReadWriteMany"))
		g.Expect(accessModes(claim.Base)).To(ConsistOf("ReadWriteOnce"))
		g.Expect(claim.Want.GetNamespace()).To(Equal("target"))
		g.Expect(claim.Want.GetAnnotations()).To(HaveKeyWithValue("meta.helm.sh/release-namespace", "target"))
	}
}

func TestMethod(t *testing.T) {
	g := NewWithT(t)
	for _, c := range []struct {
		controller string
		serverSide *bool
		want       Method
	}{
		{"v1.4.5", nil, Replace}, {"v1.6.2", nil, ServerSideApply}, {"v1.6.2", new(false), Replace}, {"v1.4.5", new(true), ServerSideApply},
	} {
		forced := harbor
		forced.Force, forced.ServerSide = true, c.serverSide
		g.Expect(failedTarget(t, captured(g, c.controller), forced)).To(HaveField("Method", c.want))
	}
}

func TestAnotherAttemptIsNoTarget(t *testing.T) {
	g := NewWithT(t)
	otherChart, otherValues := harbor, harbor
	otherChart.ChartVersion, otherValues.OtherValues = "1.3.0", []int{6, 8}
	for _, ref := range []Ref{otherChart, otherValues} {
		_, err := failedTarget(t, captured(g, "v1.6.2"), ref)
		g.Expect(err).To(And(BeAssignableToTypeOf(UnusableError("")), MatchError(ContainSubstring("no failed revision"))))
	}
}

// Where no revision is deployed, Helm upgrades from the one before the pending one.
func TestUpgradeUnderwayDropsWhatItsPredecessorHad(t *testing.T) {
	g, s := NewWithT(t), &storage{}
	record := func(claim string) []byte {
		return fmt.Appendf(nil, `{"manifest": "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}}", "chart": {"metadata": {"version": "1.2.0"}}}`, claim)
	}
	underway := func(ref Ref) (*Target, error) {
		history, err := ReadHistory(t.Context(), s, ref)
		g.Expect(err).NotTo(HaveOccurred())
		return history.Underway()
	}
	s.add(1, "failed", record("first"))
	s.add(2, "failed", record("old"))
	g.Expect(underway(harbor)).Error().To(BeAssignableToTypeOf(UnusableError("")))
	s.add(3, "pending-upgrade", record("new"))
	g.Expect(underway(harbor)).To(And(HaveField("Latest", 2), HaveField("Attempt.Revision", 3), HaveField("Dropped", ConsistOf(HaveField("GetName()", "old")))))
	g.Expect(underway(Ref{Name: "harbor", ChartVersion: "1.3.0"})).Error().To(BeAssignableToTypeOf(UnusableError("")))
}

func TestUnusableRecords(t *testing.T) {
	g := NewWithT(t)
	record := func(manifest string) []byte {
		return fmt.Appendf(nil, `{"manifest": %q, "info": {"description": "Upgrade \"harbor\" failed"}, "chart": {"metadata": {"version": "1.2.0"}}}`, manifest)
	}
	for cause, stored := range map[string][]byte{
		"limit of 64 MiB":                make([]byte, maxRecordSize+1),
		"limit of 32 MiB":                record(strings.Repeat("#", MaxManifestSize+1)),
		"not a Helm release":             []byte(`{"manifest": hunter2}`),
		"document 1 of the manifest is":  record("password: [hunter2"),
		"document 2 of the manifest lac": record("kind: A\napiVersion: v1\n---\npassword: hunter2"),
	} {
		s := &storage{}
		s.add(1, "failed", stored)
		_, err := failedTarget(t, s, harbor)
		g.Expect(err).To(And(BeAssignableToTypeOf(UnusableError("")), MatchError(ContainSubstring(cause))))
		g.Expect(err.Error()).NotTo(ContainSubstring("hunter2"))
	}
}

func TestProposedManifest(t *testing.T) {
	g := NewWithT(t)
	objects, err := Parse(`Pulled: example.com/chart:1
Digest: sha256:0
---
# Source: empty.yaml
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Service, metadata: {name: listed, namespace: elsewhere}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {helm.sh/hook: pre-upgrade}}}
`, "harbor")
	g.Expect(err).NotTo(HaveOccurred())
	target, err := (&History{ref: harbor}).Proposed(objects, map[string]string{"added": "yes"})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(target.Objects).To(ConsistOf(HaveField("Want", And(HaveField("GetName()", "listed"),
		HaveField("GetNamespace()", "elsewhere"), HaveField("GetLabels()", HaveKey("added"))))))
}

func TestFailureBeforeASuccessIsNoTarget(t *testing.T) {
	g := NewWithT(t)
	s := captured(g, "v1.6.2")
	s.add(10, "deployed", []byte(`{"info": {"description": "Upgrade complete"}, "chart": {"metadata": {"version": "1.2.0"}}}`))
	_, err := failedTarget(t, s, harbor)
	g.Expect(err).To(MatchError(ContainSubstring("no failed revision")))
}

func failedTarget(t *testing.T, c client.Reader, ref Ref) (*Target, error) {
	history, err := ReadHistory(t.Context(), c, ref)
	if err != nil {
		return nil, err
	}
	return history.Failed()
}

func TestHistoryIsReadAgainOnlyForAnotherRelease(t *testing.T) {
	g := NewWithT(t)
	stored, emptied := &storage{}, &storage{}
	stored.add(1, "deployed", []byte(`{}`))
	first, err := (*History)(nil).For(t.Context(), stored, harbor)
	g.Expect(err).NotTo(HaveOccurred())
	targetFor := func(change func(*Ref)) (*Target, error) {
		ref := harbor
		change(&ref)
		history, err := first.For(t.Context(), emptied, ref)
		g.Expect(err).NotTo(HaveOccurred())
		return history.Proposed(nil, nil)
	}
	g.Expect(targetFor(func(ref *Ref) { ref.Force = true })).To(And(HaveField("Latest", 1), HaveField("Method", Replace)))
	g.Expect(targetFor(func(ref *Ref) { ref.Name = "other" })).To(HaveField("Latest", 0))
	g.Expect(targetFor(func(ref *Ref) { ref.StorageNamespace = "other" })).To(HaveField("Latest", 0))
}
