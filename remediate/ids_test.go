package remediate_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
)

// everything returns a chart whose upgrade needs many remedies, and every kind of their steps.
func everything(upgraded bool, rebindable string) string {
	pick := func(before, after string) string {
		if upgraded {
			return after
		}
		return before
	}
	mode := corev1.PersistentVolumeAccessMode(pick("ReadWriteOnce", "ReadWriteMany"))
	class := pick(apitest.Never, apitest.Standard)
	return remedytest.Service(pick("", remedytest.Headless)) +
		remedytest.Sealed("ConfigMap", pick("a", "b")) +
		remedytest.Job(pick("", "hostname: other")) +
		remedytest.Workload("DaemonSet", "agent", pick("old", "new"), "") +
		remedytest.Workload("Deployment", "idle", "old", pick("", "strategy: {type: Recreate}")) +
		remedytest.Workload("StatefulSet", "db", "old", remedytest.Templates(apitest.Expandable, pick("1Gi", "2Gi"), "data")) +
		remedytest.Workload("StatefulSet", "queue", "old", remedytest.Templates(class, "1Gi", "data")) +
		remedytest.Claim("unbound", corev1.ReadWriteOnce, "storageClassName: "+class) +
		remedytest.Claim("shared", mode, "storageClassName: "+rebindable) +
		remedytest.Claim("data", mode, "") + remedytest.Claim("logs", mode, "") + remedytest.Web("data", "logs")
}

// A plan that is running finds its steps by these IDs after an upgrade. Add to the file, but never change an ID.
func TestStepIDsArePinned(t *testing.T) {
	r := remedytest.New(t)
	r.Drivers.Rebind = []string{"nfs.csi.k8s.io"}
	class := r.NS.NewClass(r.Drivers.Rebind[0])
	r.Install(everything(false, class), apitest.ServerSide, remedytest.MigrateClaims)
	r.Plan(everything(true, class))
	// The others need a failure of their own, and their tests find their steps by ID.
	others := []v1alpha1.Remedy{
		v1alpha1.RecreateStateless, v1alpha1.RecreateCustom, v1alpha1.DropField, v1alpha1.MakeWay, v1alpha1.DeleteHook, v1alpha1.RerunPod,
		v1alpha1.TrimStoredVersions, v1alpha1.AdoptObject, v1alpha1.MoveClaim, v1alpha1.DeleteStuckPod, v1alpha1.RetryRelease,
	}
	r.Expect(strings.Split(r.Status.Remedies, ",")).To(HaveLen(len(remediate.Names()) - len(others)))
	expectPinned(r, "step-ids.txt")
	r.Finish()
}

func TestStepIDsOfMovesArePinned(t *testing.T) {
	r := remedytest.New(t)
	claims := func(fitting, other string, mode corev1.PersistentVolumeAccessMode) string {
		return remedytest.Claim(fitting, corev1.ReadWriteOnce, "") + remedytest.Claim(other, mode, "")
	}
	r.Install(claims("data", "logs", corev1.ReadWriteOnce)+remedytest.Web("data", "logs"), apitest.Annotation(v1alpha1.MoveClaimsAnnotation, "data=app, logs=trail"))
	r.Plan(claims("app", "trail", corev1.ReadWriteMany) + remedytest.Workload("Deployment", "web", "new", "", "app", "trail"))
	expectPinned(r, "step-ids-of-moves.txt")
}

func expectPinned(r *remedytest.Run, file string) {
	var ids []string
	for _, s := range r.Status.Steps {
		id := strings.ReplaceAll(s.ID, r.NS.Name, "NS")
		r.Expect(ids).NotTo(ContainElement(id))
		ids = append(ids, id)
	}
	pinned, err := os.ReadFile(filepath.Join("testdata", file))
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(ids).To(Equal(strings.Fields(string(pinned))), "the plan has:\n%s", strings.Join(ids, "\n"))
}
