package check

// These imports keep the modules in go.mod until the code that uses them is in.
import (
	_ "github.com/bmatcuk/doublestar/v4"
	_ "github.com/fluxcd/pkg/kustomize"
	_ "github.com/fluxcd/pkg/sourceignore"
	_ "github.com/fluxcd/source-watcher/api/v2/v1beta1"
	_ "github.com/go-git/go-git/v5"
)
