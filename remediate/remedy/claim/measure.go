package claim

import (
	"context"
	"encoding/json"
	"time"

	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// What an estimate assumes. The plan states the first two, since storage differs too much to know better.
const (
	bytesPerSecond = 100 << 20
	filesPerSecond = 2000
	scansPerSecond = 100_000
	moverStart     = 2 * time.Second
)

const statsTimeout = 2 * time.Second

// extent is how much a volume holds. Directories count as files.
type extent struct{ bytes, files uint64 }

func (e extent) toScan(standBy bool) time.Duration {
	start := moverStart
	if standBy {
		start = time.Second
	}
	return start + time.Duration(e.files/scansPerSecond)*time.Second
}

func (e extent) toRead() time.Duration {
	return moverStart + time.Duration(e.bytes/bytesPerSecond+e.files/filesPerSecond)*time.Second
}

// measure asks the kubelet that has the claim mounted. Only a CSI driver's answer is about the one volume.
func (c *candidate) measure(ctx context.Context, node string) (extent, bool) {
	if node == "" || c.driver() == "" || c.isBlock() {
		return extent{}, false
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	answer, err := c.draft.Pods.RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("stats/summary").DoRaw(ctx)
	var summary stats.Summary
	if err != nil || json.Unmarshal(answer, &summary) != nil {
		return extent{}, false
	}
	return extentIn(summary, stats.PVCReference{Namespace: c.Namespace, Name: c.Name}, c.live.Status.Capacity.Storage().Value())
}

func extentIn(summary stats.Summary, claim stats.PVCReference, capacity int64) (extent, bool) {
	for _, pod := range summary.Pods {
		for _, v := range pod.VolumeStats {
			if v.PVCRef != nil && *v.PVCRef == claim && v.UsedBytes != nil && v.InodesUsed != nil && v.CapacityBytes != nil {
				// A directory of a larger share is reported with all that the share holds.
				return extent{*v.UsedBytes, *v.InodesUsed}, *v.CapacityBytes <= uint64(capacity+capacity/10)
			}
		}
	}
	return extent{}, false
}
