package merges

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A draft is a world that is being drawn. Without dice, it takes the first of each choice, and leaves out each option.
type draft struct {
	*world
	dice *rand.Rand
	// story says what the pull request does.
	story []string
	// racy is set if the outcome depends on which of two controllers is the faster.
	racy bool
	// needsRealFlux is set for what the stand-ins cannot do.
	needsRealFlux bool
	changes       []func()
}

func pick[T any](d *draft, choices ...T) T {
	if d.dice == nil {
		return choices[0]
	}
	return choices[d.dice.IntN(len(choices))]
}

func (d *draft) oneIn(n int) bool { return d.dice != nil && d.dice.IntN(n) == 0 }

// draw gives a seed its layout and one to three edits.
func draw(seed uint64) *draft {
	d := &draft{dice: rand.New(rand.NewPCG(seed, 0))}
	d.lay(fmt.Sprint("m", seed), pick(d, flat, example, example, teams, teams, sylva))
	for wanted := pick(d, 1, 1, 2, 2, 3); len(d.story) < wanted; {
		// An edit that does not suit the layout adds nothing.
		pick(d, edits...)(d, pick(d, d.apps...))
	}
	return d
}

func (d *draft) lay(name string, l layout) {
	d.world = &world{name: name, layout: l, readme: "# Fleet\n"}
	d.root = &group{name: "flux-system", dir: "clusters/prod", prune: !d.oneIn(8), force: d.oneIn(8), scanned: !d.oneIn(3)}
	d.groups, d.settings = []*group{d.root}, d.root
	switch l {
	case example:
		d.settings = d.addGroup("infrastructure", "infrastructure")
		apps := d.addGroup("apps", "apps/prod")
		apps.dependsOn, apps.overlay = d.settings, true
	case teams:
		if d.oneIn(2) {
			d.settings = d.addGroup("settings", "settings")
		}
	case sylva:
		d.parent.origin, d.parent.values = pick(d, revision, chartVersion), pick(d, generated, inline)
	}
	for _, name := range []string{"shop", "wiki", "mail"}[:pick(d, 1, 1, 2, 2, 3)] {
		d.addApp(name)
	}
}

func (d *draft) addGroup(name, dir string) *group {
	g := &group{
		name: name, dir: dir, prune: !d.oneIn(5), force: d.oneIn(8), scanned: d.oneIn(4),
		deletionPolicy: pick(d, "", "", "", "", "Orphan", "Delete", "WaitForTermination"),
	}
	d.groups = append(d.groups, g)
	return g
}

func (d *draft) addApp(name string) *app {
	a := &app{
		name: name, folder: name, file: "release.yaml", release: name, namespace: d.name + "-" + name, version: "1.0.0",
		central: d.oneIn(4), ownsNamespace: d.oneIn(3), clientSide: d.oneIn(4), library: d.oneIn(4),
		remediation: pick(d, "", "", "", "", "", "", "rollback", "rollback", "uninstall"),
		origin:      pick(d, helmRepository, gitTag, chartVersion, revision),
		annotations: object{}, spec: object{}, values: map[place]object{},
	}
	switch d.layout {
	case flat:
		a.group = d.root
	case example:
		a.group = pick(d, d.groups[2], d.groups[2], d.groups[1])
	case teams:
		a.group = d.addGroup(name, "teams/"+name)
		if d.settings != d.root {
			a.group.dependsOn = d.settings
		}
		if !a.central && d.oneIn(2) {
			a.group.target = a.namespace
		}
	case sylva:
		a.group, a.origin = d.addGroup(name, "units/generic"), pick(d, gitTag, gitTag, gitTag, helmRepository, revision)
		a.central, a.ownsNamespace, a.releaseName, a.group.target = true, false, name, d.system()
	}
	if d.oneIn(3) {
		a.releaseName = name
	}
	if !a.ownsNamespace {
		d.namespaces = append(d.namespaces, a.namespace)
	}
	if d.oneIn(8) {
		a.annotations[pruneAnnotation] = "disabled"
	}
	d.given(a, "storage", pick(d, "claim", "claim", "claim", "existing", "template", "none"))
	if a.beside != nil {
		a.beside.protected = d.oneIn(3)
	}
	for _, option := range [][2]string{{"policy", "keep"}, {"retention", "Delete"}, {"note", "two"}} {
		if d.oneIn(4) {
			d.given(a, option[0], option[1])
		}
	}
	d.apps = append(slices.Clip(d.apps), a)
	return a
}

// given sets a value that the app has before the pull request.
func (d *draft) given(a *app, key string, value any) {
	a.fix(pick(d, d.places(a)...), key, value)
}

// then adds a change to the pull request.
func (d *draft) then(change func(), format string, args ...any) {
	d.changes, d.story = append(d.changes, change), append(d.story, fmt.Sprintf(format, args...))
}

// change has the pull request change a value.
func (d *draft) change(a *app, key string, from, to any) {
	d.changeAt(a, pick(d, d.places(a)...), key, from, to)
}

func (d *draft) changeAt(a *app, at place, key string, from, to any) {
	was := at
	// The old value may stay in another place, and perhaps prevail.
	if d.oneIn(6) {
		was = pick(d, d.places(a)...)
	}
	a.fix(was, key, from)
	d.then(func() {
		a.set(at, key, to)
		if at == inChart {
			a.version = "1.1.0"
		}
	}, "%s's %s is %v in %s, and becomes %v in %s", a.name, key, from, was, to, at)
}
