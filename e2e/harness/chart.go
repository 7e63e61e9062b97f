package harness

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	"github.com/fluxcd/pkg/runtime/conditions"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/yaml"
)

const chartServer = "127.0.0.1:9790"

// A Chart is a directory, further templates, or both. It is published under the release's name.
type Chart struct {
	Dir       string
	Templates []string
	// Version defaults to 1.0.0 for a release's first chart, 1.1.0 for the next, and so on.
	Version string
}

// Templates is a chart of these Helm templates.
func Templates(templates ...string) Chart { return Chart{Templates: templates} }

// ChartDir is the chart in dir.
func ChartDir(dir string) Chart { return Chart{Dir: dir} }

func (c Chart) files(name string) (map[string][]byte, error) {
	files := map[string][]byte{"Chart.yaml": []byte("apiVersion: v2")}
	if c.Dir != "" {
		dir := os.DirFS(c.Dir)
		err := fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[path], err = fs.ReadFile(dir, path)
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("reading the chart in %s: %w", c.Dir, err)
		}
	}
	for i, template := range c.Templates {
		files[fmt.Sprintf("templates/%d.yaml", i)] = []byte(template)
	}
	metadata := map[string]any{}
	err := yaml.Unmarshal(files["Chart.yaml"], &metadata)
	if err != nil {
		return nil, err
	}
	metadata["name"], metadata["version"] = name, c.Version
	files["Chart.yaml"], err = yaml.Marshal(metadata)
	return files, err
}

func (c Chart) archive(name string) ([]byte, error) {
	files, err := c.files(name)
	if err != nil {
		return nil, err
	}
	return pack(name, files)
}

func pack(name string, files map[string][]byte) (_ []byte, err error) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for path, data := range files {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Name: name + "/" + path, Mode: 0o644, Size: int64(len(data))}))
		_, writeErr := w.Write(data)
		err = errors.Join(err, writeErr)
	}
	err = errors.Join(err, w.Close(), zipped.Close())
	return archive.Bytes(), err
}

func chartsDir() string { return filepath.Join(clusterDir, "charts") }

func serveCharts() error {
	listener, err := net.Listen("tcp", chartServer)
	if err != nil {
		return err
	}
	go func() { panic(http.Serve(listener, http.FileServer(http.Dir(chartsDir())))) }()
	return os.MkdirAll(chartsDir(), 0o755)
}

// store puts an archive on the server. Parallel tests may publish the same bytes while Helm reads them.
func store(t testing.TB, scratchName, revision string, archive []byte) *meta.Artifact {
	t.Helper()
	digest := fmt.Sprintf("%x", sha256.Sum256(archive))
	path, partial := digest+".tgz", filepath.Join(chartsDir(), scratchName)
	must(t, errors.Join(os.WriteFile(partial, archive, 0o644), os.Rename(partial, filepath.Join(chartsDir(), path))))
	return &meta.Artifact{URL: "http://" + chartServer + "/" + path, Path: path, Revision: revision, Digest: "sha256:" + digest, LastUpdateTime: metav1.Now()}
}

// serve does source-controller's job: it makes chart the artifact of the named HelmChart.
func (r *Release) serve(name string, chart Chart) {
	r.t.Helper()
	if r.Outgoing != nil && r.published > 0 {
		r.Outgoing()
	}
	chart.Version = cmp.Or(chart.Version, fmt.Sprintf("1.%d.0", r.published))
	r.published++
	r.Version = chart.Version
	archive, err := chart.archive(r.Name)
	must(r.t, err)
	artifact := store(r.t, r.Namespace+"_"+name, chart.Version, archive)
	r.Archive = filepath.Join(chartsDir(), artifact.Path)

	source := &sourcev1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name}}
	_, err = controllerutil.CreateOrUpdate(r.t.Context(), Client, source, func() error {
		source.Spec.Chart = r.Name
		source.Spec.SourceRef = sourcev1.LocalHelmChartSourceReference{Kind: sourcev1.HelmRepositoryKind, Name: "e2e"}
		source.Spec.Interval.Duration = interval
		return nil
	})
	must(r.t, err)
	before := source.DeepCopy()
	source.Status.ObservedGeneration = source.Generation
	source.Status.Artifact = artifact
	conditions.MarkTrue(source, meta.ReadyCondition, meta.SucceededReason, "packaged version %s", chart.Version)
	must(r.t, Client.Status().Patch(r.t.Context(), source, client.MergeFrom(before)))
}
