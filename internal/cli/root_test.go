package cli

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/plans"
)

func TestBadArguments(t *testing.T) {
	w := newWorld(t, failingRelease())
	for command, want := range map[string]string{
		"plan":                        "name one HelmRelease",
		"plan flux/shop":              "A namespace goes after -n",
		"plan hr/":                    "is not NAME",
		"plan shop -o wide":           "use text, json or yaml",
		"plan shop --manifest=":       "needs a file",
		"plan shop -f -":              "standard input is empty",
		"plan shop -n apps":           "no HelmRelease shop in namespace apps. Try -n flux",
		"status rem/shop":             "no Remediation shop in namespace flux",
		"status shop -A":              "use -n, not -A",
		"status --wait":               "needs the name of a release",
		"approve shop --timeout 1m":   "--timeout needs --wait",
		"abort shop --wiat":           "See 'helm-remediator abort --help'",
		"stauts":                      "Did you mean",
		"status --context absent":     `"absent"`,
		"status --kubeconfig /absent": "reading the kubeconfig",
	} {
		w.Expect(w.run(strings.Fields(command)...)).To(And(exits(exitError, want), HaveField("Out", "")), command)
	}
}

func TestNoKubeconfigIsNotLocalhost(t *testing.T) {
	w := newWorld(t)
	for _, kubeconfig := range []string{"", strings.Replace(testKubeconfig, "current-context: here", "", 1)} {
		useKubeconfig(t, kubeconfig)
		w.Expect(w.run("status")).To(exits(exitError, "no cluster to connect to", "KUBECONFIG"))
	}
	w.Expect(w.run("status", "--context", "here")).To(exits(0, "No release in namespace flux"))
}

func TestMissingAPIs(t *testing.T) {
	w := newWorld(t, failingRelease())
	fluxMissing := false
	missing := func(obj any) bool {
		_, isRelease := obj.(*helmv2.HelmRelease)
		return !isRelease || fluxMissing
	}
	w.intercept(interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
			if missing(obj) {
				return &meta.NoKindMatchError{}
			}
			return c.Get(ctx, key, obj)
		},
		List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error {
			return &meta.NoKindMatchError{}
		},
	})
	for _, command := range []string{"status", "status shop", "approve shop", "abort shop"} {
		w.Expect(w.run(strings.Fields(command)...)).To(exits(exitError, "controller is not installed"), command)
	}
	w.Expect(w.run("plan", "shop")).To(exits(0, "there is no plan", "timed out"))
	w.Expect(w.run("plan", "absent")).To(exits(exitError, "no HelmRelease absent"))
	fluxMissing = true
	w.Expect(w.run("plan", "shop")).To(exits(exitError, "no HelmRelease API"))
}

func TestUnreachableClusterIsNamed(t *testing.T) {
	err := plans.Clarify(errors.Join(errors.New("failed to get server groups"), &url.Error{URL: "https://c.invalid:6443/api", Err: errors.New("refused")}))
	NewWithT(t).Expect(err).To(MatchError("cannot reach the cluster at c.invalid:6443: refused"))
}

func TestWaysToNameARelease(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
	for _, name := range []string{
		"shop", "hr/shop", "HelmRelease/shop", "helmrelease.helm.toolkit.fluxcd.io/shop",
		"shop-a1", "rem/shop-a1", "remediation.helm-remediator.dev/shop-a1",
	} {
		w.Expect(w.run("status", name)).To(exits(0, "HelmRelease flux/shop", "Remediation shop-a1"), name)
	}
	w.Expect(w.run("status", "hr/shop-a1")).To(exits(exitError, "no HelmRelease shop-a1"))
}

func TestAsKubectlPlugin(t *testing.T) {
	w := newWorld(t, failingRelease(), remediation("a1", v1alpha1.PhaseAwaitingApproval))
	w.program = "bin/kubectl-helm_remediator.EXE"
	w.Expect(w.run("--help")).To(exits(0, "  kubectl helm-remediator [command]", "  kubectl helm-remediator status -A"))
	w.Expect(w.run("plan", "--help")).To(exits(0, "  kubectl helm-remediator plan RELEASE", "| kubectl helm-remediator plan"))
	w.Expect(w.run("status", "shop", "--context", "site one")).To(
		exits(0, "  kubectl helm-remediator approve shop --plan a1 --wait -n flux --context 'site one'\n"))
	w.program = completerName
	w.Expect(w.run("approve", "").Out).To(HavePrefix("shop\n:4"))
}

func TestHelpHidesRareFlags(t *testing.T) {
	w := newWorld(t)
	for _, command := range []string{"status", "plan", "approve", "abort"} {
		w.Expect(w.run(command, "--help").Out).To(And(containing("--context", "--namespace"), Not(ContainSubstring("--tls-server-name"))))
	}
	w.Expect(w.run("status", "--as", "me", "--request-timeout", "3s")).To(exits(0))
}

func TestCompletion(t *testing.T) {
	healthy := &helmv2.HelmRelease{ObjectMeta: metav1.ObjectMeta{Namespace: "flux", Name: "blog"}}
	w := newWorld(t, failingRelease(), healthy, remediation("a1", v1alpha1.PhaseRunning), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "apps"}})
	for typed, want := range map[string]string{
		"plan ": "blog\nshop\n", "plan hr/s": "hr/shop\n", "status rem/": "rem/shop-a1\n", "plan -n apps ": "", "plan shop ": "",
		"abort ": "shop\n", "approve ": "", "status -n a": "apps\n", "status --context h": "here\n", "plan -o y": "text\njson\nyaml\n",
	} {
		w.Expect(w.run(strings.Split("__complete "+typed, " ")...).Out).To(Equal(want+":4\n"), typed)
	}
	w.Expect(w.run("completion", "bash")).To(exits(0, "__start_helm-remediator"))
}

func TestVersion(t *testing.T) {
	w := newWorld(t)
	version = "v1.2.3"
	t.Cleanup(func() { version = "" })
	w.Expect(w.run("version").Out).To(HavePrefix("helm-remediator v1.2.3 (go1."))
	w.Expect(w.run("version", "-o", "yaml").Out).To(ContainSubstring("version: v1.2.3\n"))
}
