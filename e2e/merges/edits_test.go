package merges

import (
	"fmt"
	"slices"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

const (
	rwo, rwx        = "ReadWriteOnce", "ReadWriteMany"
	pruneAnnotation = "kustomize.toolkit.fluxcd.io/prune"
)

// An edit gives the world what it needs, and adds its change to the pull request. It says nothing about the outcome.
type edit func(*draft, *app)

// An edit that is listed twice is drawn twice as often.
var edits = []edit{
	removeApp, removeApp, renameRelease, changeInPatch, changeVariable, moveTag, changeExistingClaim, becomeStatefulSet, changeSelector,
	changeInWindow, changeReadme, changeImmutable, changeImmutable, changeStorage, changeStorage, changeMutable, changeMutable, addComment,
	addApp, leaveChartUnbumped, removeStatelessApp, removeWithoutPruning, moveFile, moveFolder, moveApp, moveApp, removeKustomization,
	renameKustomization, removeNamespace, breakBuild, breakRelease, changeHook, changeTarget, protectTooLate, suspend, ignoreFolder,
	labelEverything, addPostRenderer,
}

func removeApp(d *draft, a *app) {
	g := a.group
	whole := d.layout == sylva || d.layout == teams && !d.oneIn(3)
	d.then(func() { a.absent, g.absent = true, g.absent || whole }, "%s is removed", a.name)
}

func removeStatelessApp(d *draft, a *app) {
	d.given(a, "storage", "none")
	removeApp(d, a)
}

func removeWithoutPruning(d *draft, a *app) {
	if d.oneIn(2) {
		a.annotations[pruneAnnotation] = "disabled"
	} else {
		a.group.prune = false
	}
	removeApp(d, a)
}

// protectTooLate adds a protection in the very commit that needs it.
func protectTooLate(d *draft, a *app) {
	d.given(a, "storage", "claim")
	if d.oneIn(2) {
		d.change(a, "policy", "delete", "keep")
		d.change(a, "claim", "data", "store")
		return
	}
	g := a.group
	g.prune, d.racy = true, true
	d.then(func() { g.prune = false }, "Kustomization %s stops pruning", g.name)
	removeApp(d, a)
}

func renameRelease(d *draft, a *app) {
	if !d.oneIn(2) {
		a.releaseName = a.name
	}
	d.then(func() { a.release = a.name + "-app" }, "%s's HelmRelease is renamed", a.name)
}

func changeTarget(d *draft, a *app) {
	if d.oneIn(2) {
		d.then(func() { a.releaseName = a.name + "-v2" }, "%s gets another releaseName", a.name)
		return
	}
	d.then(func() {
		if a.group.target == a.namespace {
			a.group.target += "-new"
		}
		if a.namespace += "-new"; !a.ownsNamespace {
			d.namespaces = append(d.namespaces, a.namespace)
		}
	}, "%s moves to another namespace", a.name)
}

func changeImmutable(d *draft, a *app) { changeImmutableAt(d, a, pick(d, d.places(a)...)) }
func changeInPatch(d *draft, a *app)   { changeImmutableAt(d, a, inPatch) }
func changeVariable(d *draft, a *app)  { changeImmutableAt(d, a, variable) }
func moveTag(d *draft, a *app)         { changeImmutableAt(d, a, inChart) }

func changeImmutableAt(d *draft, a *app, at place) {
	if !slices.Contains(d.places(a), at) {
		return
	}
	c := pick(d, []struct{ storage, key, from, to string }{
		{"claim", "accessMode", rwo, rwx}, {"claim", "class", "standard", "shared"}, {"claim", "size", "1Gi", "2Gi"},
		{"template", "size", "1Gi", "2Gi"}, {"template", "claim", "data", "store"},
		{"", "service", "clustered", "headless"}, {"", "tier", "web", "front"}, {"", "job", "seed", "upgrade"},
	}...)
	if c.storage != "" {
		d.given(a, "storage", c.storage)
	}
	d.changeAt(a, at, c.key, c.from, c.to)
}

func changeSelector(d *draft, a *app) { d.change(a, "tier", "web", "front") }

// windowDay is a day on which the maintenance window cannot be open during the test.
var windowDay = time.Now().UTC().AddDate(0, 0, 3).Format("Mon")

func changeInWindow(d *draft, a *app) {
	a.annotations[v1alpha1.AllowAnnotation], a.annotations[v1alpha1.WindowAnnotation] = "recreate-service", windowDay+" 02:00-05:00 UTC"
	d.change(a, "service", "clustered", "headless")
}

func changeExistingClaim(d *draft, a *app) {
	d.given(a, "storage", "existing")
	claim := a.beside
	switch pick(d, "mode", "size", "remove") {
	case "mode":
		d.then(func() { claim.accessMode = rwx }, "the claim beside %s becomes %s", a.name, rwx)
	case "size":
		d.then(func() { claim.size = "2Gi" }, "the claim beside %s grows", a.name)
	default:
		d.then(func() { a.beside = nil }, "the claim beside %s is removed", a.name)
	}
}

func becomeStatefulSet(d *draft, a *app) {
	d.given(a, "policy", pick(d, "keep", "keep", "delete"))
	d.change(a, "storage", "claim", "template")
}

func changeStorage(d *draft, a *app) {
	switch pick(d, "rename", "drop", "add", "scale", "expand") {
	case "rename":
		d.given(a, "storage", "claim")
		d.change(a, "claim", "data", "store")
	case "drop":
		d.change(a, "storage", pick(d, "claim", "existing", "template"), "none")
	case "add":
		d.change(a, "storage", "none", pick(d, "claim", "template"))
	case "scale":
		d.given(a, "storage", "template")
		d.given(a, "retention", pick(d, "Retain", "Delete"))
		d.change(a, "replicas", 2, 1)
	default:
		d.given(a, "storage", "claim")
		d.given(a, "class", "expandable")
		d.change(a, "size", "1Gi", "2Gi")
	}
}

func changeMutable(d *draft, a *app) {
	c := pick(d, [][3]string{{"image", "app:v1", "app:v2"}, {"note", "one", "three"}, {"replicas", "1", "2"}}...)
	d.change(a, c[0], c[1], c[2])
}

func changeHook(d *draft, a *app) {
	if hook := pick(d, "migrate", "invalid", "leftover", "claim"); hook == "migrate" || hook == "invalid" {
		d.change(a, "hook", "none", hook)
	} else {
		d.given(a, "hook", hook)
		d.change(a, "image", "app:v1", "app:v2")
	}
}

// changeReadme has a value that differs from the chart's, and that only a whole build finds.
func changeReadme(d *draft, a *app) {
	if slices.Contains(d.places(a), inPatch) {
		a.fix(inPatch, "accessMode", rwx)
	}
	d.then(func() { d.readme += "Ask the platform team.\n" }, "the README changes")
}

func addComment(d *draft, a *app) {
	d.then(func() { a.comment = "# The team has approved this.\n" }, "%s gets a comment", a.name)
}

func addApp(d *draft, _ *app) {
	name := fmt.Sprint("blog", len(d.story))
	d.then(func() { d.addApp(name) }, "%s is added", name)
}

func leaveChartUnbumped(d *draft, a *app) {
	a.origin = pick(d, chartVersion, chartVersion, revision)
	a.fix(inChart, "service", "clustered")
	d.then(func() { a.set(inChart, "service", "headless") }, "%s's chart makes its Service headless, and keeps its version under %s", a.name, a.origin)
}

func moveFile(d *draft, a *app) {
	if d.layout != sylva {
		d.then(func() { a.folder, a.file = "web/"+a.name, "helmrelease.yaml" }, "%s's files move", a.name)
	}
}

func moveFolder(d *draft, a *app) {
	if g := a.group; g != d.root {
		d.then(func() { g.dir += "-v2" }, "Kustomization %s's folder moves", g.name)
	}
}

func moveApp(d *draft, a *app) {
	from := a.group
	if d.layout == sylva {
		return
	}
	d.racy = true
	if others := slices.DeleteFunc(slices.Clone(d.groups), func(g *group) bool { return g == from || g == d.root }); len(others) > 0 && !d.oneIn(3) {
		to := pick(d, others...)
		d.then(func() { a.group = to }, "%s moves from Kustomization %s to %s", a.name, from.name, to.name)
		return
	}
	name := fmt.Sprint("split", len(d.story))
	d.then(func() { a.group = d.addGroup(name, name) }, "%s moves from Kustomization %s to a new one", a.name, from.name)
}

func removeKustomization(d *draft, a *app) {
	g := a.group
	if g == d.root {
		return
	}
	forgets := d.oneIn(3)
	d.then(func() {
		g.absent = true
		for _, other := range d.groups {
			if other.dependsOn == g && !forgets {
				other.dependsOn = nil
			}
		}
	}, "Kustomization %s is removed", g.name)
}

func renameKustomization(d *draft, a *app) {
	if g := a.group; g != d.root {
		d.racy = true
		d.then(func() { g.name += "-v2" }, "Kustomization %s is renamed", g.name)
	}
}

func removeNamespace(d *draft, a *app) {
	namespace := a.namespace
	if d.oneIn(2) {
		removeWithoutPruning(d, a)
	}
	d.then(func() {
		a.ownsNamespace = false
		d.namespaces = slices.DeleteFunc(d.namespaces, func(name string) bool { return name == namespace })
	}, "%s's Namespace is removed", a.name)
}

func ignoreFolder(d *draft, a *app) {
	if d.layout != sylva {
		d.then(func() { d.ignored = append(d.ignored, "/"+d.dirOf(a)+"/") }, ".sourceignore hides %s", a.name)
	}
}

func breakBuild(d *draft, a *app) {
	g := a.group
	if d.layout == sylva {
		g = d.root
	}
	switch fault := pick(d, "a missing file", "bad YAML", "an unknown kind", "a wrong path", "an undefined variable"); {
	case fault == "a missing file":
		d.then(func() { g.missing = "forgotten.yaml" }, "Kustomization %s has %s", g.name, fault)
	case fault == "bad YAML":
		d.then(func() {
			g.extra = map[string]string{"extra.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: [extra\n"}
		}, "Kustomization %s has %s", g.name, fault)
	case fault == "an unknown kind":
		text := "apiVersion: monitoring.example.com/v1\nkind: Probe\nmetadata: {name: extra, namespace: " + d.system() + "}\n"
		d.then(func() { g.extra = map[string]string{"extra.yaml": text} }, "Kustomization %s has %s", g.name, fault)
	case g == d.root:
	case fault == "a wrong path":
		d.then(func() { g.path = "nowhere" }, "Kustomization %s has %s", g.name, fault)
	case slices.Contains(d.places(a), variable):
		a.fix(variable, "note", "one")
		d.then(func() { a.undefinedVariables = true }, "%s has %s", a.name, fault)
	}
}

func breakRelease(d *draft, a *app) {
	switch fault := pick(d, "template", "field", "version", "source", "values"); {
	case fault == "template":
		d.change(a, "note", "one", "unreadable")
	case fault == "field":
		d.then(func() { a.spec["timeOut"] = "5m" }, "%s's HelmRelease has an unknown field", a.name)
	case fault == "values":
		d.then(func() { a.spec["valuesFrom"] = []object{{"kind": "ConfigMap", "name": "forgotten"}} }, "%s's values are in a missing ConfigMap", a.name)
	case a.origin.isLocal():
	case fault == "version":
		d.then(func() { a.wanted = "9.0.0" }, "%s asks for a chart version that does not exist", a.name)
	default:
		d.then(func() { a.noSource = true }, "the source of %s's chart is removed", a.name)
	}
}

func suspend(d *draft, a *app) {
	if g := a.group; g != d.root && d.oneIn(2) {
		d.then(func() { g.suspend = true }, "Kustomization %s is suspended", g.name)
	} else {
		d.then(func() { a.suspend = true }, "%s is suspended", a.name)
	}
	changeImmutable(d, a)
}

func labelEverything(d *draft, a *app) {
	g := a.group
	d.then(func() { g.team = "platform" }, "Kustomization %s labels its objects", g.name)
}

func addPostRenderer(d *draft, a *app) {
	d.needsRealFlux = true
	field := pick(d, [2]string{"clusterIP", "None"}, [2]string{"sessionAffinity", "ClientIP"})
	patch := object{"target": object{"kind": "Service"}, "patch": fmt.Sprintf(`[{"op": "add", "path": "/spec/%s", "value": %q}]`, field[0], field[1])}
	d.then(func() { a.spec["postRenderers"] = []object{{"kustomize": object{"patches": []object{patch}}}} }, "a post-renderer sets %s's %s", a.name, field[0])
}
