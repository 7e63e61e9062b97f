package build

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	securefs "github.com/fluxcd/pkg/kustomize/filesys"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

// files is what one build may read: a source's folder with the generated kustomization file, and remote bases.
type files struct {
	filesys.FileSystem
	name      string
	generated []byte
	// hasSchema is set once a kustomization file with the field openapi has been read.
	hasSchema bool
	// remotes collects the addresses of remote resources. It is read while a late build still runs.
	remotes *sync.Map
}

func newFiles(root, name string, generated []byte, remotes *sync.Map) (*files, error) {
	secure, err := securefs.MakeFsOnDiskSecureBuild(root)
	return &files{FileSystem: input.SizeLimitedFS{FileSystem: secure}, name: name, generated: generated, remotes: remotes}, err
}

func (f *files) Exists(path string) bool { return path == f.name || f.FileSystem.Exists(path) }

func (f *files) ReadFile(path string) (data []byte, err error) {
	if data = f.generated; path != f.name {
		data, err = f.FileSystem.ReadFile(path)
	}
	var k types.Kustomization
	if err != nil || !slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path)) || yaml.Unmarshal(data, &k) != nil {
		return data, err
	}
	f.hasSchema = f.hasSchema || len(k.OpenAPI) > 0
	k.FixKustomization()
	for _, entry := range slices.Concat(k.Resources, k.Components, k.Generators, k.Transformers, k.Validators) {
		// kustomize would clone another repository of this machine, which is not the commit's to read.
		if strings.HasPrefix(strings.TrimPrefix(strings.ToLower(entry), "git::"), "file://") {
			return nil, fmt.Errorf("%s refers to %s, which is outside the repository", path, entry)
		}
		if address, err := url.Parse(entry); err == nil && address.Host != "" {
			f.remotes.Store(address.Host+address.Path, nil)
		}
	}
	return data, nil
}
