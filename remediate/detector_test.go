package remediate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/remediate"
	"github.com/helm-remediator/helm-remediator/remediate/kube"
	"github.com/helm-remediator/helm-remediator/remediate/message"
	"github.com/helm-remediator/helm-remediator/remediate/remedy"
	"github.com/helm-remediator/helm-remediator/remediate/remedytest"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

// freePort is a remedy for a refused create: a renamed Service, whose predecessor still has its node port.
type freePort struct{}

const portTaken = "port is already allocated"

func (freePort) Name() v1alpha1.Remedy                      { return "free-port" }
func (freePort) Kinds() []remedy.Kind                       { return nil }
func (freePort) Explain(message.Refusal) remedy.Explanation { return remedy.Explanation{} }
func (freePort) Suspects(failure string) bool               { return strings.Contains(failure, portTaken) }

func (freePort) Detect(ctx context.Context, d *remedy.Draft) (blockers []*remedy.Blocker, _ error) {
	port := func(obj *kube.Object) int32 { return kube.As[corev1.Service](obj).Spec.Ports[0].NodePort }
	for _, obj := range d.Target.Objects {
		all, err := kube.RefTo(obj.Want).List(ctx, d.Client)
		if err != nil {
			return nil, err
		}
		for _, live := range all {
			if !d.Holds(kube.RefTo(live)) && port(live) == port(obj.Want) {
				b := d.Table.NewBlocker(live)
				b.Hinders = []kube.Ref{kube.RefTo(obj.Want)}
				blockers = append(blockers, b)
			}
		}
	}
	return blockers, nil
}

func (f freePort) Plan(_ context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	*remedy.Work[kube.Ref](d, f) = b.Ref
	d.Need(b.Needs("get", "delete"))
	return "It is deleted early.", nil
}

func (freePort) Steps(work json.RawMessage, _ remedy.Setup) ([]step.Step, error) {
	var holder kube.Ref
	err := json.Unmarshal(work, &holder)
	return []step.Step{{
		ID: "free-port/" + holder.ID(), Title: "Delete " + holder.String(), Stage: step.Delete, Commit: true,
		Do: func(ctx context.Context, env *step.Env) (step.Result, error) {
			live, err := holder.Get(ctx, env.Client)
			if live != nil {
				err = kube.Delete(ctx, env.Client, live)
			}
			return step.SkipUnless(err)
		},
	}}, err
}

func TestRemedyNeedsOnlyItsEntryInTheList(t *testing.T) {
	// The server picks ports this low only once the others are taken.
	const manifest = "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: NodePort, ports: [{port: 80, nodePort: %d}]}}"
	port, listed := 30000+runs.Add(1), remediate.Listed{Remedy: freePort{}}
	r := remedytest.Installed(t, fmt.Sprintf(manifest, "old", port))
	r.Expect(remediate.Suspicious(portTaken)).To(BeFalse())
	r.Expect(listed.Suspicious(portTaken)).To(BeTrue())

	r.Diagnose, r.Steps = listed.Diagnose, listed.StepsOf
	plan := r.Plan(fmt.Sprintf(manifest, "new", port))
	r.ExpectCure("free-port", "It is deleted early")
	r.Expect(plan).To(And(HaveField("Remedies", "free-port"), HaveField("Blockers", ConsistOf(HaveField("Name", "old")))))
	r.Finish()
	r.Expect(apitest.Get[corev1.Service](r.NS, "new").Spec.Ports[0].NodePort).To(Equal(port))
}

// runs keeps the ports of go test -count apart.
var runs atomic.Int32
