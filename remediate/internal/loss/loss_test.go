package loss

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestWhichClaimsAnUninstallTakes(t *testing.T) {
	const (
		claim     = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop}}"
		keptClaim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, annotations: {helm.sh/resource-policy: keep}}}"
		set       = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {namespace: shop}, spec: {volumeClaimTemplates: [{}]"
		namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
	)
	for objects, takes := range map[string]bool{
		claim: true, keptClaim: false, set + "}}": false, namespace: false,
		set + ", persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}}": true,
		set + ", persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}}":  false,
		keptClaim + "," + namespace: true, set + "}}," + namespace: true,
	} {
		var parsed []*kube.Object
		g := NewWithT(t)
		g.Expect(yaml.Unmarshal([]byte("["+objects+"]"), &parsed)).To(Succeed())
		g.Expect(UninstallDeletesClaims(parsed)).To(Equal(takes), objects)
	}
}
