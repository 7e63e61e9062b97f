package check_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/apitest"
	"github.com/helm-remediator/helm-remediator/internal/cli"
	"github.com/helm-remediator/helm-remediator/remediate"
)

func TestMain(m *testing.M) { apitest.Main(m) }

// site is a namespace, and the command line pointed at it.
type site struct {
	*WithT
	*apitest.Namespace
	t          testing.TB
	release    *apitest.Release
	kubeconfig string
}

func newSite(t testing.TB) *site {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	s := &site{WithT: NewWithT(t), Namespace: apitest.New(t), t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	c := s.Config
	s.Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "c", Contexts: map[string]*clientcmdapi.Context{"c": {Cluster: "c", AuthInfo: "c", Namespace: s.Name}},
		Clusters: map[string]*clientcmdapi.Cluster{"c": {
			Server: c.Host, CertificateAuthorityData: c.CAData, CertificateAuthority: c.CAFile, TLSServerName: c.ServerName,
		}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"c": {Token: c.BearerToken, ClientCertificateData: c.CertData, ClientKeyData: c.KeyData}},
	}, s.kubeconfig)).To(Succeed())
	return s
}

func installed(t *testing.T, manifest string, edits ...apitest.Edit) *site {
	s := newSite(t)
	s.release = s.Install(manifest, edits...)
	s.Settle()
	return s
}

type result struct {
	Code     int
	Out, Err string
}

func (s *site) run(stdin string, args ...string) result {
	var out, errOut strings.Builder
	code := cli.Run(append([]string{"helm-remediator"}, append(args, "--kubeconfig", s.kubeconfig)...), strings.NewReader(stdin), &out, &errOut)
	return result{code, out.String(), errOut.String()}
}

func exits(code int, parts ...string) OmegaMatcher {
	all := []OmegaMatcher{HavePrefix(fmt.Sprint(code, "\n"))}
	for _, part := range parts {
		all = append(all, ContainSubstring(part))
	}
	return WithTransform(func(r result) string { return fmt.Sprint(r.Code, "\n", r.Out, r.Err) }, And(all...))
}

// folder takes pairs of a path and its contents.
func (s *site) folder(files ...string) string {
	dir := s.t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		s.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
		s.Expect(os.WriteFile(path, []byte(files[i+1]), 0o644)).To(Succeed())
	}
	return dir
}

// chart returns the folder of version 2.0.0 of the chart "app".
func (s *site) chart(template string, more ...string) string {
	return s.folder(append([]string{"Chart.yaml", "{apiVersion: v2, name: app, version: 2.0.0}", "templates/all.yaml", template}, more...)...)
}

// helmRelease returns the one that Install has made, with more of its spec.
func helmRelease(spec string) string {
	return "---\n{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: app}, spec: {chartRef: {kind: HelmChart, name: app}, " + spec + "}}\n"
}

func (s *site) check(input, chart string, flags ...string) result {
	return s.run(input, append([]string{"check", "-f", "-", "--chart", chart}, flags...)...)
}

type document struct {
	PlanID, Consent, Waits, Error, Chart string
	Blockers                             []v1alpha1.Blocker
	Problems                             []string
	Pins                                 []remediate.Pin
}

func (s *site) only(r result) document {
	s.t.Helper()
	var all struct{ Releases []document }
	s.Expect(json.Unmarshal([]byte(r.Out), &all)).To(Succeed(), "%+v", r)
	s.Expect(all.Releases).To(HaveLen(1))
	return all.Releases[0]
}

// data renders a ConfigMap with this text as its data.
func (s *site) data(input, text string, files ...string) (data map[string]string) {
	s.t.Helper()
	r := s.check(input, s.chart("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: out}\ndata:\n  "+text, files...), "--show-render")
	s.Expect(r).To(exits(0))
	var rendered struct{ Data map[string]string }
	s.Expect(yaml.Unmarshal([]byte(r.Out), &rendered)).To(Succeed())
	return rendered.Data
}
