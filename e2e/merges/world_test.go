package merges

import "slices"

// A layout is the way in which a repository is arranged.
type layout string

const (
	// flat has one Kustomization, which applies everything.
	flat layout = "flat"
	// example is Flux's own: the cluster's folder leads to infrastructure and to apps, which have a base and an overlay.
	example layout = "example"
	// teams has a Kustomization for each app.
	teams layout = "teams"
	// sylva has a parent chart, which renders each app's source, and a Kustomization whose patches are the HelmRelease.
	sylva layout = "sylva"
)

// An origin is where an app's chart comes from.
type origin string

const (
	helmRepository origin = "HelmRepository"
	gitTag         origin = "Git tag"
	// These two charts are in the repository itself.
	chartVersion origin = "ChartVersion"
	revision     origin = "Revision"
)

func (o origin) isLocal() bool { return o == chartVersion || o == revision }

// A place is where a value of an app's chart is set.
type place string

const (
	inline       place = "the HelmRelease"
	inChart      place = "the chart"
	inValuesFile place = "a file of valuesFiles"
	generated    place = "a generated ConfigMap"
	inConfigMap  place = "a ConfigMap"
	inSecret     place = "a Secret"
	variable     place = "a variable"
	inOverlay    place = "an overlay"
	inComponent  place = "a component"
	inPatch      place = "the Kustomization's patch"
)

type object = map[string]any

// A world is a repository with its charts. It is rendered once as it is drawn, and again after the edits.
type world struct {
	// name begins the names of the world's namespaces and repositories.
	name   string
	layout layout
	root   *group
	groups []*group
	apps   []*app
	// settings writes the ConfigMap that has the variables.
	settings *group
	// namespaces are the ones that root writes.
	namespaces []string
	readme     string
	ignored    []string
	// parent says how Sylva's parent chart is reconciled, and where its values are.
	parent struct {
		origin origin
		values place
	}
}

// A group is a Flux Kustomization.
type group struct {
	name, dir string
	// path is spec.path, if that is not dir.
	path                     string
	deletionPolicy, target   string
	prune, force, suspend    bool
	dependsOn                *group
	team                     string
	scanned, overlay, absent bool
	// extra are further files in dir, and missing is a resource that has no file.
	extra   map[string]string
	missing string
}

// An app is a HelmRelease with a chart of its own, and with what lies beside it.
type app struct {
	name, folder, file, comment string
	group                       *group
	absent                      bool

	// release is the HelmRelease's name. With central, that is in Flux's namespace, and namespace is its target.
	release, releaseName, namespace string
	central, ownsNamespace          bool
	annotations                     object
	clientSide, suspend             bool
	// remediation is the strategy of an upgrade that has one retry, if it has one.
	remediation string
	// spec has further fields.
	spec object

	origin origin
	// version is the chart's, and wanted is the one that the repository asks for, if it differs.
	version, wanted    string
	library, noSource  bool
	values             map[place]object
	undefinedVariables bool

	// beside is a claim that is in Git.
	beside *besideClaim
}

type besideClaim struct {
	accessMode, size string
	protected        bool
}

func (w *world) system() string { return w.name + "-flux" }

func (w *world) appsOf(g *group) []*app {
	return slices.DeleteFunc(slices.Clone(w.apps), func(a *app) bool { return a.group != g || a.absent })
}

// places lists where this app can have values.
func (w *world) places(a *app) []place {
	all := []place{inline, inChart}
	if a.origin.isLocal() {
		all = append(all, inValuesFile)
	}
	if w.layout == sylva {
		return all
	}
	all = append(all, generated, inConfigMap, inSecret, inOverlay, inComponent, inPatch)
	// These two have to be built before the variables exist.
	if a.group != w.root && a.group != w.settings {
		all = append(all, variable, variable)
	}
	return all
}

func (a *app) set(at place, key string, value any) {
	if a.values[at] == nil {
		a.values[at] = object{}
	}
	a.values[at][key] = value
}

// fix sets a value in this place and in no other.
func (a *app) fix(at place, key string, value any) {
	for _, values := range a.values {
		delete(values, key)
	}
	a.set(at, key, value)
	if value == "existing" && a.beside == nil {
		a.beside = &besideClaim{accessMode: "ReadWriteOnce", size: "1Gi"}
	}
}
