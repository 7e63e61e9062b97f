package merges

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"testing"

	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/repo"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

// testdata returns a folder's files as they would be in dir.
func testdata(name, dir string) gitserver.Files {
	files, from := gitserver.Files{}, os.DirFS(filepath.Join("testdata", name))
	utilruntime.Must(fs.WalkDir(from, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(from, file)
		files[path.Join(dir, file)] = string(data)
		return err
	}))
	return files
}

// chart returns the app's chart in a folder below parent. Its library is either inside it, or a dependency beside it.
func (a *app) chart(parent string) gitserver.Files {
	dir := path.Join(parent, a.name)
	files, metadata, library := testdata("app", dir), object{"apiVersion": "v2", "name": a.name, "version": a.version}, dir+"/charts/common"
	if a.library && a.origin != helmRepository {
		metadata["dependencies"], library = []object{{"name": "common", "version": "1.x", "repository": "file://../common"}}, parent+"/common"
	}
	maps.Copy(files, testdata("common", library))
	var values object
	utilruntime.Must(yaml.Unmarshal([]byte(files[dir+"/values.yaml"]), &values))
	maps.Copy(values, a.values[inChart])
	files[dir+"/Chart.yaml"], files[dir+"/values.yaml"] = toYAML(metadata), toYAML(values)
	return files
}

// A publisher has one world's charts that are not in its repository. A version never changes once it is published.
type publisher struct {
	t            *testing.T
	git          *gitserver.Server
	helmDir      string
	repositories map[string]*gitserver.Repository
	published    map[[2]string]bool
}

func (p *publisher) publish(w *world) {
	for _, a := range w.apps {
		name := w.name + "-" + a.name
		if a.origin.isLocal() || p.published[[2]string{name, a.version}] {
			continue
		}
		p.published[[2]string{name, a.version}] = true
		if a.origin == helmRepository {
			p.upload(filepath.Join(p.helmDir, name), a)
			continue
		}
		if p.repositories[name] == nil {
			p.repositories[name] = p.git.Repository(name)
		}
		p.repositories[name].Replace(a.chart("charts"))
		p.repositories[name].Tag("v" + a.version)
	}
}

func (p *publisher) upload(dir string, a *app) {
	files := p.t.TempDir()
	gitserver.Write(p.t, files, a.chart("."))
	chart, err := loader.LoadDir(filepath.Join(files, a.name))
	must(p.t, err)
	_, err = chartutil.Save(chart, dir)
	must(p.t, err)
	index, err := repo.IndexDirectory(dir, "")
	must(p.t, err)
	index.SortEntries()
	must(p.t, index.WriteFile(filepath.Join(dir, "index.yaml"), 0o644))
}
