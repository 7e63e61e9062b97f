package schedules

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// A scenario is an upgrade that needs a plan.
type scenario struct {
	name string
	// helm is set where only one Helm meets the blocker.
	helm  harness.Helm
	edits []harness.Edit
	// upgrade are the edits that come with the upgrade.
	upgrade []harness.Edit
	// writes is about how many the plan makes if it is left alone. It only spreads the moves.
	writes    int
	templates func(commit) []string
	// blocker is the refused object, and field the path of what is refused.
	blocker ref
	field   string
	// workload has replicas pods in the chart.
	workload ref
	replicas int64
	// writers gives the claim behind each Service that takes records.
	writers map[string]string
	// migrates and recreates say what the plan makes.
	migrates, recreates bool
	// snapshots has the claim begin in fixture.ThinClass, and so be copied from a snapshot.
	snapshots bool
	// rebinds has the claim keep its volume.
	rebinds bool
	// moves is set if the blocker is a claim whose data goes to the heir.
	moves bool
	// viewed is a kind that matters and is not among viewedKinds, such as the blocker's.
	viewed schema.GroupVersionKind
	// localise fits a copy of the scenario to one release, before its install. prepare comes after that.
	localise func(*scenario, *fixture.Fixture)
	prepare  func(*fixture.Fixture)
	// stalled, if set, comes after the upgrade has failed, and before the controller starts.
	stalled func(*fixture.Fixture)
	// repair is set where a person would not delete the blocker.
	repair func(*fixture.Fixture)
	// heir takes the blocker's place in the upgrade.
	heir ref
	// unstored is set if Helm stores no revision of the failure.
	unstored bool
}

// A commit is one state of the chart.
type commit struct {
	// blocked changes the immutable field.
	blocked bool
	// edition goes into mutable fields. Editions 0 and 1 have the same pods, which saves a rollout.
	edition int
	// shared has the workload also write to sharedClaim, which is a second release's.
	shared bool
}

const sharedClaim = "shared"

var (
	web = ref{"Deployment", "web"}
	db  = ref{"StatefulSet", "db"}
)

var scenarios = slices.Concat(refusals, stalls, moves, []*scenario{snapshotCopy})

var refusals = []*scenario{{
	name: "migrate-pvc", writes: 100, migrates: true,
	blocker: ref{claimKind, "data"}, field: "spec.accessModes", workload: web, replicas: 1, writers: map[string]string{"web": "data"},
	templates: commit.widenedClaim,
}, {
	name: "statefulset-claims", writes: 190, migrates: true, recreates: true, edits: []harness.Edit{fixture.MigrateClaims},
	blocker: db, field: "spec.volumeClaimTemplates", workload: db, replicas: 2, writers: map[string]string{"db": "data-db-0", "second": "data-db-1"},
	templates: func(c commit) []string {
		return []string{c.statefulSet(2), charts.Edited(charts.Service("second"),
			"app: none", "statefulset.kubernetes.io/pod-name: db-1", "port: 80", "port: 80, targetPort: 8080")}
	},
}, {
	name: "orphan-statefulset", writes: 28, recreates: true,
	blocker: db, field: "spec.volumeClaimTemplates", workload: db, replicas: 1, writers: map[string]string{"db": "data-db-0"},
	templates: func(c commit) []string { return []string{c.statefulSet(1)} },
}, {
	name: "orphan-workload", writes: 28, recreates: true, blocker: web, field: "spec.selector", workload: web, replicas: 1,
	templates: func(c commit) []string {
		return []string{charts.WithLabel(c.stampPods(charts.Workload("Deployment", "web"), "web"), "web", "tier: "+c.pick("old", "new"))}
	},
}, {
	name: "switch-strategy", helm: harness.Helm4, writes: 22, blocker: web, field: "spec.strategy", workload: web, replicas: 1,
	templates: func(c commit) []string {
		return []string{charts.Edited(c.stampPods(charts.Workload("Deployment", "web"), "web"),
			"spec:\n  selector:", "spec:\n"+c.pick("", "  strategy: {type: Recreate}\n")+"  selector:")}
	},
}, {
	name: "rerun-job", writes: 22, blocker: ref{"Job", "setup"}, field: "spec.template.spec",
	templates: func(c commit) []string {
		return []string{c.stamp(charts.Job("setup", "echo "+c.pick("first", "second")), "setup")}
	},
}, {
	name: "recreate-service", writes: 24, recreates: true, blocker: ref{"Service", "peers"}, field: "spec.clusterIP",
	templates: func(c commit) []string {
		return []string{charts.Edited(c.stamp(charts.Service("peers", c.pick("", charts.Headless)), "peers"), "port: 80", "port: "+valued(80+c.edition))}
	},
}, {
	name: "recreate-object", writes: 24, recreates: true, blocker: ref{"ConfigMap", "settings"}, field: "data",
	templates: func(c commit) []string {
		return []string{c.stamp(charts.ConfigMap("settings", c.pick("a", "b")), "settings")}
	},
}, {
	name: "rebind-pvc", writes: 55, rebinds: true,
	blocker: ref{claimKind, "data"}, field: "spec.accessModes", workload: web, replicas: 1, writers: map[string]string{"web": "data"},
	templates: commit.widenedClaim,
}, {
	name: "expand-pvc", writes: 36, recreates: true,
	blocker: db, field: "spec.volumeClaimTemplates", workload: db, replicas: 2, writers: map[string]string{"db": "data-db-0"},
	templates: func(c commit) []string {
		return []string{charts.Edited(c.statefulSet(2), provisioner.Standard, provisioner.Expandable)}
	},
}}

func (s *scenario) chart(c commit) harness.Chart { return harness.Templates(s.templates(c)...) }

// secondChart is the second release's.
func secondChart(accessMode string) harness.Chart {
	return harness.Templates(harness.Claim(sharedClaim, provisioner.Shared, accessMode, "1Gi"))
}

func (c commit) pick(before, after string) string {
	if c.blocked {
		return after
	}
	return before
}

// valued renders a number, to which the release's value "offset" is added.
func valued(n int) string { return fmt.Sprintf("{{ add %d (.Values.offset | default 0) }}", n) }

func (c commit) stamp(template, name string) string {
	return charts.Edited(template, "metadata: {name: "+name+"}", fmt.Sprintf("metadata: {name: %s, annotations: {edition: '%s'}}", name, valued(c.edition)))
}

func (c commit) stampPods(workload, name string) string {
	return charts.Edited(c.stamp(workload, name), "metadata: {labels:", fmt.Sprintf("metadata: {annotations: {edition: '%s'}, labels:", valued(c.edition/2)))
}

func (c commit) widenedClaim() []string { return c.widenedClaimOf(provisioner.Shared) }

// widenedClaimOf has the claim begin in a class.
func (c commit) widenedClaimOf(class string) []string {
	claims := []string{"data"}
	if c.shared {
		claims = append(claims, sharedClaim)
	}
	writer := charts.Edited(harness.Writer("web", claims...), "spec:\n  selector: {matchLabels", "spec:\n  replicas: 1\n  strategy: {type: Recreate}\n  selector: {matchLabels")
	claim := harness.Claim("data", c.pick(class, provisioner.Shared), c.pick(charts.RWO, charts.RWX), "1Gi")
	return []string{c.stamp(claim, "data"), c.stampPods(lingering(writer), "web")}
}

func (c commit) statefulSet(replicas int) string {
	set := charts.StatefulSet("db", replicas, c.pick(charts.SmallData, charts.LargeData))
	if c.shared {
		set = charts.Edited(set, "args: [/data", "args: [/data, /shared", "mountPath: /data}]",
			"mountPath: /data}, {name: shared, mountPath: /shared}]\n      volumes: [{name: shared, persistentVolumeClaim: {claimName: shared}}]")
	}
	return c.stampPods(lingering(set), "db")
}

// lingering has a writer take records for a while after SIGTERM, so that moves can fall into its shutdown.
func lingering(writer string) string { return charts.Edited(writer, "args: [", "args: [-linger=1s, ") }
