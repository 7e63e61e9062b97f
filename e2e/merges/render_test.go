package merges

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

const (
	sourceAPI    = "source.toolkit.fluxcd.io/v1"
	kustomizeAPI = "kustomize.toolkit.fluxcd.io/v1"
	helmAPI      = "helm.toolkit.fluxcd.io/v2"
	// interval is never over during a test, which asks for each further reconcile.
	interval = "1h"
)

// A tree is a world written out as one commit.
type tree struct {
	*world
	// gitURL and helmURL are where the repositories are served.
	gitURL, helmURL string
	files           gitserver.Files
	// bootstrap is the source and the root, which a user applies by hand.
	bootstrap []object
	// used are the namespaces that the world may have anything in.
	used sets.Set[string]
}

func (w *world) render(gitURL, helmURL string) *tree {
	t := &tree{world: w, gitURL: gitURL, helmURL: helmURL, files: gitserver.Files{"README.md": w.readme}, used: sets.New(w.system())}
	if len(w.ignored) > 0 {
		t.files[".sourceignore"] = strings.Join(w.ignored, "\n") + "\n"
	}
	for _, a := range w.apps {
		t.used.Insert(a.namespace)
		if a.origin.isLocal() {
			maps.Copy(t.files, a.chart("charts"))
		}
		if values := a.values[inValuesFile]; len(values) > 0 {
			t.files[a.valuesFile()] = toYAML(values)
		}
	}
	for _, g := range w.groups {
		if !g.absent && (w.layout != sylva || g == w.root) {
			t.writeGroup(g)
		}
	}
	return t
}

func toYAML(objects ...object) string {
	var documents []string
	for _, obj := range objects {
		text, err := yaml.Marshal(obj)
		utilruntime.Must(err)
		documents = append(documents, string(text))
	}
	return strings.Join(documents, "---\n")
}

// pruned leaves out the keys that a user would not write.
func pruned(obj object) object {
	maps.DeleteFunc(obj, func(_ string, value any) bool {
		return slices.Contains([]string{"", "false", "[]", "map[]", "<nil>"}, fmt.Sprint(value))
	})
	return obj
}

func manifest(apiVersion, kind, namespace, name string, body object) object {
	obj := object{"apiVersion": apiVersion, "kind": kind, "metadata": pruned(object{"namespace": namespace, "name": name})}
	maps.Copy(obj, body)
	return obj
}

func annotated(obj, annotations object) object {
	if len(annotations) > 0 {
		obj["metadata"].(object)["annotations"] = annotations
	}
	return obj
}

func relative(from, to string) string {
	result, err := filepath.Rel(from, to)
	utilruntime.Must(err)
	return result
}

// A folder collects files, and what its kustomization.yaml says.
type folder struct {
	*tree
	dir                 string
	resources           []string
	patches, generators []object
}

func (f *folder) add(name string, objects ...object) {
	if len(objects) > 0 {
		f.addText(name, toYAML(objects...))
	}
}

func (f *folder) addText(name, text string) {
	f.files[path.Join(f.dir, name)], f.resources = text, append(f.resources, name)
}

// generate puts values into a ConfigMap whose name changes with them.
func (f *folder) generate(namespace, name string, values object) object {
	f.files[path.Join(f.dir, "values.yaml")] = toYAML(values)
	f.files[path.Join(f.dir, "names.yaml")] = "nameReference:\n- {kind: ConfigMap, version: v1, fieldSpecs: [{path: spec/valuesFrom/name, kind: HelmRelease}]}\n"
	f.generators = append(f.generators, pruned(object{"name": name, "namespace": namespace, "files": []string{"values.yaml"}}))
	return object{"kind": "ConfigMap", "name": name}
}

// close writes the kustomization.yaml, unless Flux is to scan the folder, and can.
func (f *folder) close(scanned bool) {
	if scanned && len(f.resources) > 0 && len(f.patches)+len(f.generators) == 0 {
		return
	}
	file := pruned(object{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "patches": f.patches, "configMapGenerator": f.generators})
	if file["resources"] = append([]string{}, f.resources...); len(f.generators) > 0 {
		file["configurations"] = []string{"names.yaml"}
	}
	f.files[path.Join(f.dir, "kustomization.yaml")] = toYAML(file)
}

func (w *world) dirOf(a *app) string {
	if a.group.overlay {
		return path.Join("apps/base", a.folder)
	}
	return path.Join(a.group.dir, a.folder)
}

func (t *tree) writeGroup(g *group) {
	f := &folder{tree: t, dir: g.dir}
	if g == t.root {
		t.writeRoot(f)
	}
	if g == t.settings {
		variables := object{"cluster": "prod"}
		for _, a := range t.apps {
			for key, value := range a.values[variable] {
				if !a.undefinedVariables {
					variables[a.name+"_"+key] = fmt.Sprint(value)
				}
			}
		}
		f.add("settings.yaml", manifest("v1", "ConfigMap", t.system(), "settings", object{"data": variables}))
	}
	for _, name := range slices.Sorted(maps.Keys(g.extra)) {
		f.addText(name, g.extra[name])
	}
	if g.missing != "" {
		f.resources = append(f.resources, g.missing)
	}
	apps := t.appsOf(g)
	for _, a := range apps {
		f.patches = append(f.patches, a.patches(inOverlay)...)
	}
	scanned := g.scanned && !g.overlay && g.missing == "" && len(f.patches) == 0
	for _, a := range apps {
		t.writeApp(a, scanned)
		f.resources = append(f.resources, relative(g.dir, t.dirOf(a)))
	}
	f.close(scanned)
}

func (t *tree) writeRoot(f *folder) {
	t.bootstrap = []object{t.gitRepository("fleet", t.name, object{"branch": "main"}), t.kustomization(t.root)}
	f.add("sync.yaml", t.bootstrap...)
	for _, name := range t.namespaces {
		f.add("namespace-"+name+".yaml", manifest("v1", "Namespace", "", name, nil))
	}
	if t.layout == sylva {
		t.writeUnits(f)
		return
	}
	for _, g := range t.groups {
		if g != t.root && !g.absent {
			f.add(g.name+".yaml", t.kustomization(g))
		}
	}
	for _, a := range t.apps {
		if source := t.source(a); source != nil && !a.absent {
			f.add("source-"+a.name+".yaml", source)
		}
	}
}

func (t *tree) writeUnits(f *folder) {
	maps.Copy(t.files, testdata("units", "charts/units"))
	units := object{}
	for _, a := range t.apps {
		t.files[a.group.dir+"/release.yaml"] = toYAML(manifest(helmAPI, "HelmRelease", "", "unit", object{"spec": object{"interval": interval}}))
		units[a.group.name] = pruned(object{
			"enabled": !a.absent && !a.group.absent, "source": t.source(a),
			"kustomization_spec": t.kustomization(a.group)["spec"], "helmrelease": t.helmRelease(a, "", nil),
		})
		if a.beside != nil && !a.absent {
			f.add("claim-"+a.name+".yaml", a.besideClaim(a.namespace))
		}
	}
	spec := releaseSpec(object{"chart": "./charts/units", "reconcileStrategy": t.parent.origin, "sourceRef": t.sourceRef("GitRepository", "fleet")})
	if values := (object{"units": units}); t.parent.values == generated {
		spec["valuesFrom"] = []object{f.generate(t.system(), "units", values)}
	} else {
		spec["values"] = values
	}
	f.addText("units.yaml", t.apps[0].comment+toYAML(manifest(helmAPI, "HelmRelease", t.system(), "units", object{"spec": spec})))
}

func (t *tree) sourceRef(kind, name string) object {
	return object{"kind": kind, "name": name, "namespace": t.system()}
}

func (t *tree) gitRepository(name, repository string, ref object) object {
	return manifest(sourceAPI, "GitRepository", t.system(), name, object{"spec": object{"interval": interval, "url": t.gitURL + "/" + repository + ".git", "ref": ref}})
}

func (t *tree) source(a *app) object {
	switch {
	case a.origin.isLocal() || a.noSource:
		return nil
	case a.origin == gitTag:
		return t.gitRepository(a.name, t.name+"-"+a.name, object{"tag": "v" + cmp.Or(a.wanted, a.version)})
	}
	return manifest(sourceAPI, "HelmRepository", t.system(), a.name, object{"spec": object{"interval": interval, "url": t.helmURL + "/" + t.name + "-" + a.name}})
}

func (t *tree) kustomization(g *group) object {
	var patches []object
	var components []string
	spec := object{
		"interval": interval, "path": "./" + cmp.Or(g.path, g.dir), "sourceRef": object{"kind": "GitRepository", "name": "fleet"}, "timeout": "20s",
		"force": g.force, "suspend": g.suspend, "deletionPolicy": g.deletionPolicy, "targetNamespace": g.target,
	}
	for _, a := range t.appsOf(g) {
		patches = append(patches, a.patches(inPatch)...)
		if own := a.patches(inComponent); own != nil {
			dir := "components/" + a.name
			t.files[dir+"/kustomization.yaml"] = toYAML(object{"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": own})
			components = append(components, relative(g.dir, dir))
		}
		if len(a.values[variable]) > 0 {
			spec["postBuild"] = object{"substituteFrom": []object{{"kind": "ConfigMap", "name": "settings"}}}
		}
	}
	if g.dependsOn != nil {
		spec["dependsOn"] = []object{{"name": g.dependsOn.name}}
	}
	if g.team != "" {
		spec["commonMetadata"] = object{"labels": object{"team": g.team}}
	}
	spec["patches"], spec["components"] = patches, components
	pruned(spec)["prune"] = g.prune
	return manifest(kustomizeAPI, "Kustomization", t.system(), g.name, object{"spec": spec})
}

func (a *app) patches(at place) []object {
	if len(a.values[at]) == 0 {
		return nil
	}
	return []object{{
		"target": object{"kind": "HelmRelease", "name": a.release},
		"patch":  toYAML(manifest(helmAPI, "HelmRelease", "", a.release, object{"spec": object{"values": a.values[at]}})),
	}}
}

func (t *tree) writeApp(a *app, scanned bool) {
	f := &folder{tree: t, dir: t.dirOf(a)}
	home, target := a.namespace, a.namespace
	if a.group.target != "" {
		home, target = "", ""
	} else if a.central {
		home = t.system()
	}
	if a.ownsNamespace {
		f.add("namespace.yaml", manifest("v1", "Namespace", "", a.namespace, nil))
	}
	if a.beside != nil {
		f.add("claim.yaml", a.besideClaim(target))
	}
	var from []object
	if values := a.values[generated]; len(values) > 0 {
		from = append(from, f.generate(home, a.name+"-generated", values))
	}
	for _, in := range []struct {
		at          place
		kind, field string
	}{{inConfigMap, "ConfigMap", "data"}, {inSecret, "Secret", "stringData"}} {
		if values, name := a.values[in.at], a.name+"-values"; len(values) > 0 {
			f.add(strings.ToLower(in.kind)+".yaml", manifest("v1", in.kind, home, name, object{in.field: object{"values.yaml": toYAML(values)}}))
			from = append(from, object{"kind": in.kind, "name": name})
		}
	}
	f.addText(a.file, a.comment+toYAML(t.helmRelease(a, home, from)))
	f.close(scanned)
}

func (a *app) besideClaim(namespace string) object {
	claim := manifest("v1", "PersistentVolumeClaim", namespace, a.name+"-files", object{"spec": object{
		"accessModes": []string{a.beside.accessMode}, "resources": object{"requests": object{"storage": a.beside.size}},
	}})
	if a.beside.protected {
		return annotated(claim, object{pruneAnnotation: "disabled"})
	}
	return claim
}

// releaseSpec has Helm wait for nothing. The test looks at the pods itself, so no outcome depends on a time limit.
func releaseSpec(chart object) object {
	spec := object{"interval": interval, "chart": object{"spec": chart}}
	for _, action := range []string{"install", "upgrade", "rollback", "uninstall"} {
		spec[action] = object{"disableWait": true}
	}
	// Helm would parse the server's whole schema for each action. The server validates by itself.
	spec["install"].(object)["disableOpenAPIValidation"], spec["upgrade"].(object)["disableOpenAPIValidation"] = true, true
	return spec
}

func (a *app) valuesFile() string { return "values/" + a.name + ".yaml" }

func (t *tree) helmRelease(a *app, namespace string, valuesFrom []object) object {
	chart := object{"chart": "./charts/" + a.name, "sourceRef": t.sourceRef("GitRepository", a.name)}
	switch {
	case a.origin == helmRepository:
		chart = object{"chart": a.name, "version": cmp.Or(a.wanted, a.version), "sourceRef": t.sourceRef("HelmRepository", a.name)}
	case a.origin.isLocal():
		chart["sourceRef"], chart["reconcileStrategy"] = t.sourceRef("GitRepository", "fleet"), a.origin
		if len(a.values[inValuesFile]) > 0 {
			chart["valuesFiles"] = []string{"charts/" + a.name + "/values.yaml", a.valuesFile()}
		}
	}
	spec, values := releaseSpec(chart), object{}
	maps.Copy(values, a.values[inline])
	for key := range a.values[variable] {
		values[key] = "${" + a.name + "_" + key + "}"
	}
	maps.Copy(spec, pruned(object{"values": values, "valuesFrom": valuesFrom, "releaseName": a.releaseName, "suspend": a.suspend}))
	if a.central {
		spec["targetNamespace"] = a.namespace
	}
	if t.layout == sylva {
		spec["storageNamespace"] = a.namespace
	}
	install, upgrade := spec["install"].(object), spec["upgrade"].(object)
	if a.clientSide {
		install["serverSideApply"], upgrade["serverSideApply"] = false, "disabled"
	}
	if a.remediation != "" {
		upgrade["remediation"] = object{"retries": 1, "strategy": a.remediation}
	}
	maps.Copy(spec, a.spec)
	return annotated(manifest(helmAPI, "HelmRelease", namespace, a.release, object{"spec": spec}), a.annotations)
}
