//go:build e2e

package platform

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/synthetic"
)

// receiver is on loopback, behind the two examples.
type receiver struct {
	*fixture.Fixture
	shard harness.Edit

	mu sync.Mutex
	// chat has the reasons that were delivered, and incident the last action on the pager. Both are by the HelmRelease's UID.
	chat     map[types.UID][]string
	incident map[types.UID]string
}

func newReceiver(t *testing.T, options harness.Options) *receiver {
	r := &receiver{Fixture: fixture.UnderOneHelm(t, options), chat: map[types.UID][]string{}, incident: map[types.UID]string{}}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	local := strings.NewReplacer("namespace: apps", "namespace: "+r.Namespace, "type: slack", "type: generic",
		"secretRef: {name: slack-webhook}", "address: "+server.URL+"/chat", "https://events.pagerduty.com", server.URL)
	for _, name := range []string{"alert.yaml", "pager.yaml"} {
		example, err := os.ReadFile(filepath.Join(harness.ProjectDir, "config/examples/flux", name))
		r.Expect(err).NotTo(HaveOccurred())
		r.Expect(local.Replace(string(example))).To(ContainSubstring("address: " + server.URL))
		file := filepath.Join(t.TempDir(), name)
		r.Expect(os.WriteFile(file, []byte(local.Replace(string(example))), 0o600)).To(Succeed())
		harness.Kubectl(t, "apply", "--filename="+file)
	}
	r.shard = r.OwnController(func(o *controller.Options) { o.EventsAddr = harness.EventsAddr })
	return r
}

func (r *receiver) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	var body struct {
		Reason   string                  `json:"reason"`
		About    struct{ UID types.UID } `json:"involvedObject"`
		Action   string                  `json:"event_action"`
		Incident types.UID               `json:"dedup_key"`
	}
	_ = json.NewDecoder(request.Body).Decode(&body)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch request.URL.Path {
	case "/chat":
		r.chat[body.About.UID] = append(r.chat[body.About.UID], body.Reason)
	case "/v2/enqueue":
		r.incident[body.Incident] = body.Action
	}
}

func (r *receiver) seen(hr *helmv2.HelmRelease) (chat []string, incident string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.chat[hr.UID]), r.incident[hr.UID]
}

// expect waits for reasons in the chat, and for the incident to come to rest in a state.
func (r *receiver) expect(incident string, reasons ...string) {
	r.T.Helper()
	check := func(g Gomega) {
		chat, last := r.seen(r.Get())
		g.Expect(chat).To(ContainElements(reasons))
		g.Expect(last).To(Equal(incident))
	}
	r.WaitUntil("the notifications", check)
	if incident == "trigger" {
		r.ExpectSteady("the incident to stay open", check)
	}
	r.awaitBacklog()
	check(r.WithT)
}

// awaitBacklog returns once all that the controller has had to tell is delivered. It tells in order, so a warning
// about another release comes after that.
func (r *receiver) awaitBacklog() {
	r.T.Helper()
	other := synthetic.New(r.Namespace, "other-"+rand.String(5), r.shard, fixture.Allow("typo"))
	r.Expect(other.Install(r.T.Context())).To(Succeed())
	r.WaitUntil("a later warning", func(g Gomega) {
		chat, incident := r.seen(other.HR)
		g.Expect(chat).To(ContainElement(v1alpha1.ReasonInvalidAnnotation))
		g.Expect(incident).To(Equal("trigger"))
	})
}

func TestAlertsFollowAPlan(t *testing.T) {
	r := newReceiver(t, harness.Options{})
	r.Install(harness.Templates(charts.Service("peers")), r.shard, harness.Retries(1))
	r.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	r.WaitStalled()
	plan := r.Await(v1alpha1.PhaseAwaitingApproval)
	r.expect("trigger", v1alpha1.ReasonBlockerFound, v1alpha1.ReasonPlanReady)

	r.Approve(plan)
	r.Repaired()
	r.expect("resolve", v1alpha1.ReasonApproved, v1alpha1.ReasonSucceeded)
	chat, _ := r.seen(r.Get())
	r.Expect(chat).To(HaveLen(4), "nothing twice, no step, and none of helm-controller's")
}

func TestAlertsStayOpenForAPerson(t *testing.T) {
	r := newReceiver(t, harness.Options{})
	r.Install(harness.Templates(charts.Service("peers")), r.shard)
	var mended sync.Map
	r.Webhook("services", func(object string) bool {
		_, putsBack := mended.Load(true)
		return !putsBack || strings.Contains(object, `"clusterIP":"None"`)
	})
	r.Publish(harness.Templates(charts.Service("peers", charts.Headless)), fixture.Allow("recreate-service"))
	r.expect("trigger", v1alpha1.ReasonPlanReady, v1alpha1.ReasonApproved, v1alpha1.ReasonStuck)
	mended.Store(true, true)
	r.Await(v1alpha1.PhaseFailed)
	r.expect("trigger", v1alpha1.ReasonFailed)
}

func TestAlertsTellOfWhatHasNoPlan(t *testing.T) {
	r := newReceiver(t, harness.Options{})
	r.Install(claimChart(charts.RWO), r.shard, harness.NoWait, fixture.Allow("migrate-pvc, typo"), func(hr *helmv2.HelmRelease) {
		hr.Spec.Upgrade.Remediation = &helmv2.UpgradeRemediation{Retries: 1, Strategy: new(helmv2.UninstallRemediationStrategy)}
	})
	r.WaitUntil("the notifications", func(g Gomega) {
		chat, _ := r.seen(r.Get())
		g.Expect(chat).To(ContainElements(v1alpha1.ReasonUninstallArmed, v1alpha1.ReasonInvalidAnnotation))
	})
}

func TestAlertsTellOfAnOutage(t *testing.T) {
	r := newReceiver(t, harness.Options{})
	r.Install(harness.Templates(harness.Writer("web")), r.shard)
	r.Publish(harness.Templates(charts.Edited(harness.Writer("web"), "{app: web}", "{app: web, tier: front}")))
	r.expect("trigger", v1alpha1.ReasonOutage, v1alpha1.ReasonPlanReady)
}

func TestAlertsTellOfASilentCluster(t *testing.T) {
	r := newReceiver(t, harness.Options{Remote: true})
	r.Install(harness.Templates(charts.Service("peers")), harness.Label(fixture.ShardLabel, "none"))
	r.Publish(harness.Templates(charts.Service("peers", charts.Headless)))
	r.WaitStalled()
	secret := &corev1.Secret{Data: map[string][]byte{"value": harness.SilentKubeconfig(t)}}
	secret.Namespace, secret.Name = r.Namespace, r.KubeconfigSecret()
	r.Expect(harness.Client.Update(t.Context(), secret)).To(Succeed())
	r.Update(r.shard)
	r.expect("trigger", v1alpha1.ReasonClusterUnreachable)
}
