package terms

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

func TestWhatAnEntryAccepts(t *testing.T) {
	data, twin, logs := kube.Claims.In("shop").Named("data"), kube.Claims.In("lab").Named("data"), kube.Claims.In("shop").Named("logs")
	namespace := kube.Ref{APIVersion: "v1", Kind: "Namespace", Name: "shop"}
	all := []kube.Ref{data, twin, logs, namespace}
	for list, want := range map[string][]kube.Ref{
		DeletionEntry(data):                                   {data},
		DeletionEntry(namespace):                              {namespace},
		data.String() + ",\r\n  " + namespace.String() + "\n": {data, namespace},
		"shop/data PVC/logs":                                  {data, logs},
		"logs":                                                {logs},
		"data":                                                nil,
		"shop":                                                nil,
		"*, shop/*, pvc":                                      nil,
		"PersistentVolume/logs":                               nil,
	} {
		var got []kube.Ref
		for _, ref := range all {
			if (Terms{Deletions: ParseDeletions(list)}).AcceptsDeletion(ref, all) != "" {
				got = append(got, ref)
			}
		}
		NewWithT(t).Expect(got).To(Equal(want), list)
	}
}
