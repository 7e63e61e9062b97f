package source

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/repo"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

func chartFile(name, version string, more ...string) string {
	return fmt.Sprintf("{apiVersion: v2, name: %s, version: %s, %s}", name, version, strings.Join(more, ", "))
}

const fromFleet = "chart: ./app, sourceRef: {kind: GitRepository, name: fleet}, "

// helmChartOf returns the HelmChart of the release "app", which serves a version.
func helmChartOf(spec, version string) string {
	return manifest("HelmChart", "ns-app", "interval: 1h, "+spec, version)
}

func template(spec string) string { return "chart: {spec: {" + spec + "}}" }

func hasTemplate(text string) OmegaMatcher {
	return HaveField("Templates", ConsistOf(HaveField("Data", BeEquivalentTo(text))))
}

func hasValues(values map[string]any) OmegaMatcher { return HaveField("Values", Equal(values)) }

func TestReconcileStrategies(t *testing.T) {
	s := newSite(t)
	deployed := s.fleet.Commit(files{"app/Chart.yaml": chartFile("app", "1.0.0"), "app/templates/a": "old", "app/values.yaml": "", "prod.yaml": "a: old"})
	dir, live := s.fleet.Clone(), repository("fleet", s.fleet.URL(), "", deployed)
	const revision, valuesFiles = "reconcileStrategy: Revision, ", "valuesFiles: [prod.yaml], "
	find := func(before, version, after string) *Chart {
		s.cluster(live, helmChartOf(fromFleet+before, version)).use(dir, "")
		hr := s.helmRelease(template(fromFleet+after), version)
		s.Expect(s.ChartMoves(t.Context(), hr)).To(BeTrue())
		return s.find(hr)
	}
	s.Expect(find(revision, "1.0.0+"+deployed[:12], revision).Deployed).To(BeTrue(), "the checkout is at the cluster's commit")

	gitserver.Write(t, dir, files{"app/templates/a": "new", "prod.yaml": "a: new"})
	gitserver.Git(t, dir, "commit", "--quiet", "--all", "--message=Change")
	head := gitserver.Git(t, dir, "rev-parse", "HEAD")[:12]
	for _, c := range []struct {
		before, version, after, build, template string
		deployed                                bool
	}{
		{"", "1.0.0", "", "", "old", true},
		{"", "1.0.0", "interval: 5m", "", "new", true},
		{valuesFiles, "1.0.0+1", valuesFiles, "1", "old", true},
		{valuesFiles, "1.0.0+1", valuesFiles + "interval: 5m", "2", "new", false},
		{"", "1.0.0", revision, head, "new", false},
		{revision, "1.0.0+" + deployed[:12], revision, head, "new", false},
		{revision + valuesFiles, "1.0.0+" + deployed[:12] + ".1", revision + valuesFiles, head + ".1", "new", false},
	} {
		found := find(c.before, c.version, c.after)
		s.Expect(found).To(And(HaveField("Deployed", c.deployed), HaveField("Build", c.build), HaveField("BuildIsDigest", false)), "%+v", c)
		s.Expect(found.Fetch()).To(hasTemplate(c.template), "%+v", c)
		if strings.Contains(c.after, valuesFiles) {
			s.Expect(found.Fetch()).To(hasValues(map[string]any{"a": c.template}), "%+v", c)
		}
	}

	gitserver.Write(t, dir, files{"app/Chart.yaml": chartFile("app", "1.0.1")})
	bumped := find("", "1.0.0", "")
	s.Expect(bumped.Deployed).To(BeFalse())
	s.Expect(bumped.Fetch()).To(hasTemplate("new"))
	early, err := s.AsDeployed().Find(t.Context(), s.helmRelease(template(fromFleet), "1.0.0"), Override{})
	s.Expect(early, err).To(HaveField("Deployed", true))
	s.Expect(early.Fetch()).To(hasTemplate("old"))
	s.Expect(s.server.Fetches()).To(BeZero())
}

func TestPackageLacksEarlierChangesThatKeptTheVersion(t *testing.T) {
	s := newSite(t)
	deployed := s.fleet.Commit(files{"app/Chart.yaml": chartFile("app", "1.0.0"), "app/templates/a": "in Git", "app/values.yaml": "a: in Git"})
	record, err := json.Marshal(chart.Chart{
		Metadata: &chart.Metadata{Name: "app", Version: "1.0.0"}, Templates: []*chart.File{{Name: "templates/a", Data: []byte("stored")}}, Values: map[string]any{"a": "stored"},
	})
	s.Expect(err).NotTo(HaveOccurred())
	var stored release.Chart
	s.Expect(json.Unmarshal(record, &stored)).To(Succeed())
	for packaged, want := range map[string]string{"2020": "stored", "2022": "in Git"} {
		s.cluster(repository("fleet", s.fleet.URL(), "", deployed),
			strings.Replace(helmChartOf(fromFleet, "1.0.0"), "artifact: {", "artifact: {lastUpdateTime: '"+packaged+"-01-01T00:00:00Z', ", 1))
		hr := s.helmRelease(template(fromFleet), "1.0.0")
		hr.Status.History[0].LastDeployed.Time = time.Date(2021, 1, 1, 0, 0, 0, 0, time.UTC)
		without := s.find(hr)
		s.use(s.fleet.Dir, "ns/fleet")
		for _, found := range []*Chart{without, s.find(hr)} {
			found.Recall(func() (release.Chart, error) { return stored, nil })
			s.Expect(found.Fetch()).To(And(hasTemplate(want), hasValues(map[string]any{"a": want})), packaged)
		}
	}
}

func TestEveryFieldOfAHelmChartMovesTheVersionOfOneWithValuesFiles(t *testing.T) {
	s := newSite(t)
	const spec = "chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}, valuesFiles: [prod.yaml], "
	url, authority, _ := s.guarded(s.chartRepository("app", "1.0.0"))
	s.cluster(helmChartOf(spec+"reconcileStrategy: ChartVersion", "1.0.0+1"), manifest("HelmRepository", "charts", "url: '"+url+"', secretRef: {name: login}"),
		secret("login", files{"username": "flux", "password": "hunter2", "ca.crt": authority}))
	s.Expect(s.find(s.helmRelease(template(spec), "1.0.0+1")).Deployed).To(BeTrue())
	for _, change := range []string{"interval: 5m", "reconcileStrategy: Revision", "ignoreMissingValuesFiles: true", "verify: {provider: cosign}"} {
		s.Expect(s.find(s.helmRelease(template(spec+change), "1.0.0+1"))).To(And(HaveField("Deployed", false), HaveField("Build", "2")), change)
	}
}

func TestValuesFilesAreReadFromTheSourcesRoot(t *testing.T) {
	s := newSite(t)
	s.fleet.Commit(files{
		"app/Chart.yaml": chartFile("app", "1.0.0"), "app/values.yaml": "{a: default, b: default}", "app/.helmignore": "ci.yaml", "app/ci.yaml": "b: ci", "env/prod.yaml": "a: prod",
	})
	s.cluster(repository("fleet", s.fleet.URL(), ""))
	for _, path := range []string{"", filepath.Join(s.fleet.Dir, "app")} {
		fetch := func(spec string) (*chart.Chart, error) {
			found, err := s.Find(t.Context(), s.helmRelease(template(fromFleet+spec), ""), Override{Path: path})
			s.Expect(err).NotTo(HaveOccurred())
			return found.Fetch()
		}
		s.Expect(fetch("valuesFiles: [./app/values.yaml, ../env/prod.yaml, app/ci.yaml, no.yaml], ignoreMissingValuesFiles: true")).To(hasValues(map[string]any{"a": "prod", "b": "ci"}))
		s.Expect(fetch("valuesFiles: [no.yaml], ignoreMissingValuesFiles: true")).To(hasValues(map[string]any{}))
		s.Expect(fetch("valuesFiles: [./values.yaml]")).To(hasValues(map[string]any{"a": "default", "b": "default"}))
		s.Expect(fetch("valuesFiles: [ci.yaml]")).Error().To(says("no values file ci.yaml"))
	}
}

func (s *site) save(dir, name, version string) string {
	path, err := chartutil.Save(&chart.Chart{Metadata: &chart.Metadata{APIVersion: "v2", Name: name, Version: version}}, dir)
	s.Expect(err).NotTo(HaveOccurred())
	return path
}

func (s *site) chartRepository(name string, versions ...string) http.Handler {
	dir := s.t.TempDir()
	for _, version := range versions {
		s.save(dir, name, version)
	}
	index, err := repo.IndexDirectory(dir, "")
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(index.WriteFile(filepath.Join(dir, "index.yaml"), 0o644)).To(Succeed())
	return http.FileServer(http.Dir(dir))
}

func TestDependencies(t *testing.T) {
	s := newSite(t)
	url, authority, _ := s.guarded(s.chartRepository("db", "1.0.0", "1.1.0"))
	registry := s.registry()
	registry.pushChart("cache", "2.0.0", "2.0.0")
	dependencies := func(db string) string {
		return fmt.Sprintf(`dependencies: [{name: db, version: %s, repository: %q}, {name: cache, version: 2.x, repository: %q}, {name: own, version: 1.0.0},
			{name: lib, version: 1.x, repository: "file://../lib"}, {name: lib, alias: twin, version: 1.x, repository: "file://../../../lib"}]`, db, url, registry.url)
	}
	s.fleet.Commit(files{
		"app/Chart.yaml": chartFile("app", "1.0.0", dependencies("1.x")), "app/charts/own/Chart.yaml": chartFile("own", "1.0.0"), "lib/Chart.yaml": chartFile("lib", "1.2.0"),
	})
	fetch := func(spec string, objects ...string) (names []string, _ error) {
		s.cluster(append(objects, repository("fleet", s.fleet.URL(), ""), secret("login", files{"username": "flux", "password": "hunter2", "ca.crt": authority}),
			manifest("HelmRepository", "oci", "type: oci, insecure: true, url: '"+registry.url+"', secretRef: {name: login}"))...).use(s.fleet.Dir, "ns/fleet")
		fetched, err := s.find(s.helmRelease(template(spec), "")).Fetch()
		if err != nil {
			return nil, err
		}
		for _, has := range fetched.Dependencies() {
			names = append(names, has.Name()+" "+has.Metadata.Version)
		}
		return names, nil
	}
	known := manifest("HelmRepository", "http", "url: '"+url+"/', secretRef: {name: login}")
	s.Expect(fetch(fromFleet, known)).To(ConsistOf("db 1.1.0", "cache 2.0.0", "own 1.0.0", "lib 1.2.0", "twin 1.2.0"))
	s.Expect(fetch(fromFleet, strings.Replace(known, "namespace: ns", "namespace: other", 1))).Error().To(says("dependency db", "certificate"))
	gitserver.Write(t, s.fleet.Dir, files{"app/Chart.lock": dependencies("1.0.0")})
	s.Expect(fetch(fromFleet, known)).To(ContainElement("db 1.0.0"))
	gitserver.Write(t, s.fleet.Dir, files{"lib/Chart.yaml": chartFile("lib", "2.0.0")})
	s.Expect(fetch(fromFleet, known)).Error().To(says("dependency lib", `2.0.0 does not match "1.x"`))

	s.save(s.fleet.Dir, "app", "3.0.0")
	s.Expect(fetch(strings.Replace(fromFleet, "./app", "app-3.0.0.tgz", 1))).To(BeEmpty())
}
