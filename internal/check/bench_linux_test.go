package check_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/repo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/helm-remediator/helm-remediator/internal/cli"
)

const (
	benchHelm = "../../.tools/bin/helm3"
	// benchArguments makes the benchmark's process run the command line once, so that its cost is measured alone.
	benchArguments = "CHECK_BENCH_ARGUMENTS"
)

// cost is in seconds and MiB.
type cost struct{ wall, cpu, memory float64 }

// BenchmarkCommit checks a commit that changes one release's values. Each Kustomization has four releases.
// It needs the flux command on PATH. Set CHECK_BENCH_PROFILES to a folder to get a CPU profile of each case.
func BenchmarkCommit(b *testing.B) {
	if arguments := os.Getenv(benchArguments); arguments != "" {
		code := cli.Run(strings.Split(arguments, "\n"), nil, os.Stdout, os.Stderr)
		status, err := os.ReadFile("/proc/self/status")
		NewWithT(b).Expect(code, err).To(BeZero())
		fmt.Print(string(status))
		return
	}
	NewWithT(b).Expect(exec.LookPath("flux")).Error().NotTo(HaveOccurred())
	for _, kind := range []string{sourcev1.HelmRepositoryKind, sourcev1.GitRepositoryKind} {
		var small cost
		for _, releases := range []int{200, 2000} {
			b.Run(fmt.Sprint(kind, "/", releases), func(b *testing.B) {
				f := newFleet(b, kind, releases)
				var runs []cost
				for b.Loop() {
					runs = append(runs, f.timeCheck())
				}
				ours := medianOf(runs)
				b.ReportMetric(ours.wall, "s/check")
				b.ReportMetric(ours.cpu, "cpu-s/check")
				b.ReportMetric(ours.memory, "MiB")
				if releases == 200 {
					loop := f.timeLoop()
					small = ours
					b.ReportMetric(ours.wall/loop.wall, "time/loop")
					b.ReportMetric(ours.cpu/loop.cpu, "cpu/loop")
				} else if small.wall > 0 {
					b.ReportMetric(ours.wall/small.wall, "time/200")
					b.ReportMetric(ours.cpu/small.cpu, "cpu/200")
					b.ReportMetric(ours.memory/small.memory, "memory/200")
				}
			})
		}
	}
}

func medianOf(runs []cost) cost {
	var wall, cpu, memory []float64
	for _, run := range runs {
		wall, cpu, memory = append(wall, run.wall), append(cpu, run.cpu), append(memory, run.memory)
	}
	middle := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	return cost{middle(wall), middle(cpu), middle(memory)}
}

// benchFleet is a repository that has been deployed, and a checkout with the change.
type benchFleet struct {
	*repository
	dir string
	// charts has the path of each release's chart.
	charts []string
}

// newFleet uses the chart that helm create writes. Only the release that changes has objects and a record of Helm's.
func newFleet(b *testing.B, kind string, releases int) *benchFleet {
	s, served, all := newSite(b), b.TempDir(), files{}
	folder, err := chartutil.Create("app", b.TempDir())
	s.Expect(err).NotTo(HaveOccurred())
	chart, err := loader.Load(folder)
	s.Expect(err).NotTo(HaveOccurred())
	chart.Metadata.Version = "1.0.0"
	archive, err := chartutil.Save(chart, served)
	s.Expect(err).NotTo(HaveOccurred())
	index, err := repo.IndexDirectory(served, "")
	s.Expect(err).NotTo(HaveOccurred())
	s.Expect(index.WriteFile(filepath.Join(served, "index.yaml"), 0o644)).To(Succeed())
	server := httptest.NewServer(http.FileServer(http.Dir(served)))
	b.Cleanup(server.Close)
	s.Create(source(sourcev1.HelmRepositoryKind, "url: '"+server.URL+"'"))
	manifest, err := exec.Command(benchHelm, "template", "app", archive, "--skip-tests", "--namespace", s.Name).Output()
	s.Expect(err).NotTo(HaveOccurred())
	first := s.Install(string(manifest))
	status := first.Get().Status
	s.Expect(s.Client.Delete(b.Context(), first.Get())).To(Succeed())

	f := &benchFleet{}
	for i := range releases {
		name, team, from := fmt.Sprint("app", i), fmt.Sprint("team", i/4), "chart: app, version: 1.0.0, sourceRef: {kind: HelmRepository, name: charts}"
		if i == 0 {
			name = "app"
		}
		if f.charts = append(f.charts, archive); kind == sourcev1.GitRepositoryKind {
			f.charts[i] = "charts/" + name
			from = "chart: " + f.charts[i] + ", sourceRef: {kind: GitRepository, name: fleet}"
			for _, file := range chart.Raw {
				// The comment keeps Git from storing all charts as one.
				all[f.charts[i]+"/"+file.Name] = strings.Replace(string(file.Data), "version: 0.1.0", "version: 1.0.0", 1) + "# " + name + "\n"
			}
		}
		all[team+"/"+name+".yaml"] = "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: " + name + "}, " +
			"spec: {interval: '${INTERVAL}', releaseName: " + name + ", chart: {spec: {" + from + "}}}}\n"
		all["root/"+team+".yaml"] = kustomization(team, "postBuild: {substitute: {INTERVAL: 1h0m0s}}")
	}
	f.repository = s.inGit(all)
	f.markDeployed(status)
	f.dir = f.checkout(files{"team0/app.yaml": strings.Replace(all["team0/app.yaml"], "spec: {", "spec: {values: {replicaCount: 2}, ", 1)})
	b.Cleanup(f.empty)
	return f
}

// markDeployed gives each release a status like the first one's, and its HelmChart.
func (f *benchFleet) markDeployed(status helmv2.HelmReleaseStatus) {
	ctx, all := f.t.Context(), &helmv2.HelmReleaseList{}
	f.Expect(f.Client.List(ctx, all, client.InNamespace(f.Name))).To(Succeed())
	var group errgroup.Group
	group.SetLimit(8)
	for _, hr := range all.Items {
		hr.Status = *status.DeepCopy()
		hr.Status.History[0].Name = hr.Name
		spec := hr.Spec.Chart.Spec
		group.Go(func() error { return f.Client.Status().Update(ctx, &hr) })
		made := &sourcev1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: f.Name, Name: hr.GetHelmChartName()}, Spec: sourcev1.HelmChartSpec{
			Chart: spec.Chart, Version: spec.Version, Interval: hr.Spec.Interval,
			SourceRef: sourcev1.LocalHelmChartSourceReference{Kind: spec.SourceRef.Kind, Name: spec.SourceRef.Name},
		}}
		group.Go(func() error { return f.Client.Create(ctx, made) })
	}
	f.Expect(group.Wait()).To(Succeed())
}

// empty deletes Flux's objects, because check would list them in the next case.
func (f *benchFleet) empty() {
	for _, kind := range []client.Object{&helmv2.HelmRelease{}, &kustomizev1.Kustomization{}, &sourcev1.HelmChart{}} {
		f.Expect(f.flux.DeleteAllOf(context.Background(), kind, client.InNamespace(f.Name))).To(Succeed())
	}
}

// time adds a command's time to a cost, and returns what it has printed.
func (f *benchFleet) time(sum *cost, command *exec.Cmd) []byte {
	start := time.Now()
	out, err := command.CombinedOutput()
	f.Expect(err).NotTo(HaveOccurred(), "%s", out)
	sum.wall += time.Since(start).Seconds()
	sum.cpu += (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds()
	return out
}

func (f *benchFleet) timeCheck() (ours cost) {
	command := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkCommit$", "-test.benchtime=1x")
	command.Env = append(os.Environ(), benchArguments+"="+strings.Join([]string{"helm-remediator", "check", "--checkout", f.dir, "--kubeconfig", f.kubeconfig}, "\n"))
	if dir := os.Getenv("CHECK_BENCH_PROFILES"); dir != "" {
		command.Args = append(command.Args, "-test.cpuprofile="+filepath.Join(dir, strings.ReplaceAll(f.t.Name(), "/", "-")))
	}
	out := f.time(&ours, command)
	f.Expect(string(out)).To(ContainSubstring("%d releases: 1 clear, %d unchanged.", len(f.charts), len(f.charts)-1))
	// The peak that the kernel reports to a parent includes the parent's own memory.
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(out)[1]), 64)
	f.Expect(err).NotTo(HaveOccurred())
	ours.memory = kib / 1024
	return ours
}

// timeLoop builds each Kustomization and renders each release, without asking the cluster.
func (f *benchFleet) timeLoop() (theirs cost) {
	for i, chart := range f.charts {
		if team := fmt.Sprint("team", i/4); i%4 == 0 {
			f.time(&theirs, exec.Command("flux", "build", "kustomization", team, "--dry-run", "--kubeconfig", f.kubeconfig,
				"--path", filepath.Join(f.dir, team), "--kustomization-file", filepath.Join(f.dir, "root", team+".yaml")))
		}
		if !filepath.IsAbs(chart) {
			chart = filepath.Join(f.dir, chart)
		}
		f.time(&theirs, exec.Command(benchHelm, "template", "app", chart))
	}
	return theirs
}
