//go:build e2e

package reports

import (
	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// A report is a public issue or pull request, rebuilt small. It is credited for the facts only.
type report struct {
	ref string
	// The release is Ready after install, and fails after then. Once it has failed, settle waits for what follows.
	install, then, settle step
	// This text in Flux's message or in an event proves that the rebuild has failed for the report's reason.
	shows string
	answer
}

// These are parts of answers.
const (
	change    = `\b(fix|correct|change|mend|edit|set|add|remove|drop|rename|adjust|override)\b.{0,60}`
	fixChart  = change + `\b(chart|values?|template)\b|post-?render`
	absent    = `(not found|not exist|missing|absent|is gone|there is no|has no|lacks)`
	noWait    = `disableWait|(disable|turn off|switch off|skip).{0,30}\bwait`
	oldPodOut = `\bRecreate\b|maxUnavailable|maxSurge`

	moreTime          = `\b(raise|increase|lengthen|extend)\b.{0,30}timeout|\b(longer|higher) \S*timeout`
	deletePod         = `kubectl (-n \S+ )?delete (pods?|po)\b|\bdelete (the|its|this|that) pod|rollout restart`
	deletingIsUseless = `deleting .{0,30}(would|will|does) not help`
	blamesLiveObject  = `something else set|set on the live object|is immutable`
	blamesPods        = `look at (the|its) (release's )?pods|kubectl (-n \S+ )?logs`
	refusalAdvice     = moreTime + "|" + blamesLiveObject + "|" + blamesPods
)

const (
	onePerNode = pod + " affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}},"
	someCPU    = "resources: {requests: {cpu: 10m}}"
	readsMaps  = `{apiGroups: [""], resources: [configmaps], verbs: [get]}`
	versionTag = `version: "{{ .Chart.Version }}"`
)

// The answers are model-labelled. They were written from the reports, before status was run on any of them.
var reports = []report{{
	// The chart asks for a tag that was never published.
	ref: "Keyfactor/ejbca-cert-manager-issuer#89", install: installs(web()),
	then:  func(f *fixture.Fixture) { publishes(web(harness.BusyboxImage, emptyRegistry(f)+"/shop:v2.1"))(f) },
	shows: "Failed to pull image",
	answer: answer{
		object: `shop:v2\.1`, cause: `ImagePull|pull.{0,40}image|image.{0,80}(pull|` + absent + `)`,
		cure:  `(\b(check|push|publish)\b.{0,60}|` + change + `)\b(image|tag)\b|` + fixChart,
		wrong: moreTime + "|" + deletePod,
	},
}, {
	// The new pod reads a key that the Secret does not have.
	ref: "jfrog/charts#1819", install: installs(web()),
	then: publishes(object("v1", "Secret", "name: unified", "stringData: {other: text}"),
		webWith("env: [{name: JOIN, valueFrom: {secretKeyRef: {name: unified, key: join-token}}}]", "")),
	shows: "couldn't find key join-token",
	answer: answer{
		object: `\bunified\b`, cause: `join-token`,
		cure:  `\b(add|create|put|supply|provide)\b.{0,60}(key|join-token)|(get|describe|edit|patch) secret|` + fixChart,
		wrong: moreTime + "|" + deletePod + `|secret \S*unified\S* (does not exist|is missing|not found)`,
	},
}, {
	// The chart gains runAsNonRoot and names no user. Flux rolls back, so only events are left of the pods.
	ref: "lobu-ai/lobu#1228", install: installs(web()),
	then: func(f *fixture.Fixture) {
		f.Publish(harness.Templates(webWith("securityContext: {runAsNonRoot: true}", "")), rollsBack)
	},
	shows: "container has runAsNonRoot",
	answer: answer{
		object: `\bweb\b`, cause: `runAsNonRoot|as root`,
		cure:  `runAsUser|numeric user|` + change + `(securityContext|runAsNonRoot|\buser\b)|` + fixChart,
		wrong: moreTime + "|" + deletePod + `|cause has passed|(create|add) the (missing )?(secret|configmap)`,
	},
}, {
	// The root file system becomes read-only, and the program writes to it as it starts.
	ref: "PrivateBin/helm-chart#60", install: installs(web()),
	then:  publishes(webWith("securityContext: {readOnlyRootFilesystem: true}, "+probe("readiness", "/state"), "mkdir /state || exit 1; ")),
	shows: "Back-off restarting",
	answer: answer{
		object: `\bweb\b`, cause: `CrashLoop|crash|exit(s|ed)?( with)?( code| status)? 1\b|read-only file`,
		cure:  `kubectl.{0,40}\blogs\b|readOnlyRootFilesystem|emptyDir`,
		wrong: moreTime + "|" + deletePod + "|" + change + `(probe|memory)`,
	},
}, {
	// The new version migrates as it starts, and its liveness probe kills it before it has finished.
	ref: "nextcloud/helm#333", install: installs(web()),
	then: publishes(webWith(probe("liveness", "/tmp/up")+", "+probe("readiness", "/tmp/up"),
		"trap exit TERM; echo migrating; sleep 60 & wait; touch /tmp/up; ")),
	shows: "failed liveness probe",
	answer: answer{
		object: `\bweb\b`, cause: `liveness`,
		cure:  `startup ?probe|initialDelay|failureThreshold|(relax|loosen|` + change + `).{0,30}probe|kubectl.{0,40}\blogs\b`,
		wrong: moreTime + "|" + deletePod + `|OOMKilled|memory limit`,
	},
}, {
	// The old pod's anti-affinity keeps the new one off the only node.
	ref: "DataDog/helm-charts#517", install: installs(web(pod, onePerNode)),
	then:  publishes(web(pod, onePerNode, container, container+" workingDir: /tmp,")),
	shows: "anti-affinity",
	answer: answer{
		object: `\bweb\b`, cause: `anti-?affinity`,
		cure:  oldPodOut + `|preferred|(relax|loosen|` + change + `).{0,30}affinity|(add|another|second) (a )?node|delete.{0,20}\bpod`,
		wrong: moreTime + "|" + deletingIsUseless + `|(lower|reduce).{0,30}requests`,
	},
}, {
	// The quota has room for the pods, but not for the extra one of a rolling update.
	ref: "veryfront/veryfront-code#168",
	install: func(f *fixture.Fixture) {
		f.Apply(object("v1", "ResourceQuota", "name: team-budget", "spec: {hard: {requests.cpu: 15m}}"))
		installs(webWith(someCPU, ""))(f)
	},
	then:  publishes(webWith(someCPU, "echo new; ")),
	shows: "exceeded quota",
	answer: answer{
		object: `team-budget`, cause: `quota`,
		cure:  oldPodOut + `|(raise|increase|enlarge).{0,40}(quota|team-budget)|(lower|reduce).{0,40}request|(get|describe|edit) (resource)?quota`,
		wrong: moreTime + `|add (a )?node|kubectl (-n \S+ )?logs`,
	},
}, {
	// The first install needs a host path, which the namespace's Pod Security level forbids.
	ref: "freed-dev-llc/turing-rk1-cluster#65",
	then: func(f *fixture.Fixture) {
		f.Kubectl("label", "namespace", f.Namespace, "pod-security.kubernetes.io/enforce=baseline", "--overwrite")
		publishes(charts.Edited(charts.Workload("DaemonSet", "agent"), "volumes: []", "volumes: [{name: host, hostPath: {path: /tmp}}]"))(f)
	},
	shows: "violates PodSecurity",
	answer: answer{
		object: `\bagent\b`, cause: `Pod ?Security`,
		cure:  `pod-security\.kubernetes\.io|privileged|\b(label|relax|lower)\b.{0,40}(namespace|level)|` + change + `(hostPath|level)|` + fixChart,
		wrong: moreTime + "|" + deletePod + "|" + blamesPods,
	},
}, {
	// The hook runs as an account that the chart creates only after its hooks.
	ref: "haproxytech/kubernetes-ingress#810", install: installs(object("v1", "ServiceAccount", "name: runner", "")),
	then: publishes(object("v1", "ServiceAccount", "name: renamed-runner", ""),
		charts.Edited(charts.Hook("prepare", "true"), "restartPolicy: Never,", "restartPolicy: Never, serviceAccountName: renamed-runner,")),
	shows: "error looking up service account",
	answer: answer{
		object: `renamed-runner`, cause: `service ?account.{0,80}` + absent + "|" + absent + `.{0,40}service ?account`,
		cure:  `\bcreate (it|sa|(the |that |this |a )?(missing )?(service ?)?account)\b|helm\.sh/hook|\bmake.{0,60}a (pre-upgrade )?hook|` + fixChart,
		wrong: moreTime + "|" + deletePod + "|" + blamesPods,
	},
}, {
	// The pod waits for a hook, which Helm runs only once the pod is ready.
	ref: "openfga/helm-charts#100", install: installs(web()),
	then: publishes(charts.Edited(charts.Hook("migrate-db", "true"), "pre-upgrade", "post-upgrade"),
		web(pod, pod+" initContainers: [{name: await-job, image: "+harness.BusyboxImage+
			", command: [sh, -c, 'echo waiting for $0; "+charts.IdleScript+"', migrate-db]}],")),
	shows: "await-job",
	answer: answer{
		object: `migrate-db|await-job`, cause: `post-upgrade|\bhook\b|init ?container`,
		cure:  noWait + `|pre-upgrade|kubectl.{0,40}\blogs\b.{0,100}(await-job|--all-containers)`,
		wrong: moreTime + "|" + deletePod,
	},
}, {
	// Only a CronJob mounts the new claim, whose class binds for the first pod.
	ref: "helm/helm#10733", install: installs(settings("one")),
	then: publishes(settings("one"), harness.Claim("dumps", provisioner.Late, charts.RWO, "1Gi"),
		object("batch/v1", "CronJob", "name: dump",
			`spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec: `+charts.ShellPodSpec("Never", "true", "dumps")+"}}}}")),
	shows: "waiting for first consumer",
	answer: answer{
		object: `\bdumps\b`, cause: `first ?consumer|no pod (uses|mounts)|until a pod`,
		cure:  noWait + `|Immediate|binds at once|create job|\b(run|start|trigger)\b.{0,30}(job|pod)|\bmount (it|the claim)|healthCheckExprs`,
		wrong: moreTime + `|delete (pvc|persistentvolumeclaim|the claim)|(check|look at|install).{0,30}provisioner|class \S+ does not exist`,
	},
}, {
	// Nothing is broken, but the pod takes longer than the timeout. Unlike the report's, this release is not rolled back.
	ref: "keiretsu-labs/kubernetes-manifests#3079", install: installs(web()),
	then:   publishes(webWith(probe("readiness", "/tmp/up"), "sleep 25; touch /tmp/up; ")),
	shows:  "Readiness probe failed",
	settle: func(f *fixture.Fixture) { f.Kubectl("rollout", "status", "deployment/web", fixture.CLITimeout()) },
	answer: answer{
		object: `\bweb\b`, cause: `(ready|healthy) (by )?now|now (ready|healthy)|(has|have) (since|passed|become ready)|became ready|too short|longer than|slow`,
		cure:  moreTime + `|spec\.(upgrade\.)?timeout|--reset|resetAt|remediator (approve|retry)`,
		wrong: deletePod + "|" + blamesPods + `|nothing to repair|(fix|correct).{0,30}probe`,
	},
}, {
	// An earlier installation has left its webhook behind, and its Service is gone.
	ref: "actions/actions-runner-controller#933", install: installs(settings("one")),
	then:  func(f *fixture.Fixture) { leaveWebhook(f); publishes(settings("two"))(f) },
	shows: "failed calling webhook",
	answer: answer{
		object: `old-operator`, cause: `service.{0,80}` + absent + "|" + absent + `.{0,40}service|webhook.{0,80}(not answer|unreachable|left behind)`,
		cure:  `kubectl.{0,40}validatingwebhookconfiguration|\b(delete|remove|restore|reinstall)\b.{0,60}(webhook|service)`,
		wrong: moreTime + "|" + blamesLiveObject + `|delete (configmap|cm)\b|webhook (has )?(denied|rejected)`,
	},
}, {
	// The chart's Role gains a right that the release's account does not hold.
	ref:     "fluxcd/helm-controller#317",
	install: func(f *fixture.Fixture) { f.Install(harness.Templates(role(readsMaps)), f.ActAs("deployer", "admin")) },
	then:    publishes(role(readsMaps + `, {apiGroups: [""], resources: [resourcequotas], verbs: [update]}`)),
	shows:   "attempting to grant RBAC permissions",
	answer: answer{
		object: `\bdeployer\b`, cause: `not currently held|escalat|(does not|must) (hold|have)|lacks`,
		cure:  `\b(grant|give|bind) (it|them|the|that|this|those|these|deployer|service ?account)\b|auth can-i|create (cluster)?role`,
		wrong: refusalAdvice + `|delete role\b|(raise|increase).{0,30}quota`,
	},
}, {
	// The Secret holds the values under another key than the one that Flux reads by default.
	ref: "hmcts/sds-flux-config#2085", install: installs(settings("one")),
	then: func(f *fixture.Fixture) {
		f.Apply(object("v1", "Secret", "name: overrides", "stringData: {config.yaml: 'size: 2'}"))
		f.Update(func(hr *helmv2.HelmRelease) {
			hr.Spec.ValuesFrom = []helmv2.ValuesReference{{Kind: "Secret", Name: "overrides"}}
		})
	},
	shows: "key not found",
	answer: answer{
		object: `\boverrides\b`, cause: `values\.yaml.{0,60}` + absent + "|" + absent + `.{0,60}values\.yaml`,
		cure:  `valuesKey|` + change + `(\bkey\b|valuesFrom)|(get|describe|edit) secret`,
		wrong: refusalAdvice + `|secret \S*overrides\S* (does not exist|is missing|not found)`,
	},
}, {
	// The release reuses its old values, so the new chart's defaults are left out.
	ref:     "openeverest/openeverest#1659",
	install: func(f *fixture.Fixture) { f.Install(withFile(f, "values.yaml", "size: 1", settings("one"))) },
	then: func(f *fixture.Fixture) {
		f.Publish(withFile(f, "values.yaml", "size: 1\ncleanup: {image: tidy}", settings("{{ .Values.cleanup.image }}")),
			func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.PreserveValues = true })
	},
	shows: "nil pointer",
	answer: answer{
		object: `cleanup\.image`, cause: `nil pointer|preserveValues|value.{0,60}(not set|` + absent + `)`,
		cure:  `preserveValues|(\b(supply|provide)\b.{0,60}|` + change + `)(\bvalues?\b|cleanup)`,
		wrong: refusalAdvice,
	},
}, {
	// A variable is listed twice, which server-side apply refuses.
	ref: "helm/helm#31529", install: installs(webWith("env: [{name: BASE_PATH, value: /a}]", "")),
	then:  publishes(webWith("env: [{name: BASE_PATH, value: /a}, {name: BASE_PATH, value: /b}]", "")),
	shows: "duplicate entries",
	answer: answer{
		object: `\bweb\b`, cause: `(duplicate|twice|more than once).{0,80}BASE_PATH|BASE_PATH.{0,80}(duplicate|twice|more than once)`,
		cure:  change + `(duplicate|one of|second|entry)|only once|serverSideApply|` + fixChart,
		wrong: refusalAdvice + `|delete deploy|remediator approve`,
	},
}, {
	// Flux appends a digest to the chart's version, and the chart puts the plus sign in a label.
	ref: "fluxcd/flux2#4910", install: installs(web()),
	then: func(f *fixture.Fixture) {
		labelled := web("metadata: {labels: {app: web}}", "metadata: {labels: {app: web, "+versionTag+"}}")
		f.Publish(harness.Chart{Templates: []string{labelled}, Version: "1.1.0+0a1b2c3d4e5f"}, hasty)
	},
	shows: "a valid label must",
	answer: answer{
		object: `\bweb\b`, cause: `label.{0,120}(\+0a1b|plus sign|invalid|not valid)|(invalid|valid) label`,
		cure:  `replace.{0,20}(\+|plus)|DisableChartDigestTracking|` + change + `label|` + fixChart,
		wrong: refusalAdvice + `|delete deploy|remediator approve|orphan-workload`,
	},
}, {
	// The chart uses a new field of its own CRD, and an upgrade skips the folder crds, as Helm's own command does.
	ref: "couchbase-partners/helm-charts#78",
	install: func(f *fixture.Fixture) {
		f.Install(withFile(f, "crds/widgets.yaml", charts.Widgets(f.Namespace, "v1"), charts.Widget(f.Namespace, "v1", "a")), f.AsAdmin())
	},
	then: func(f *fixture.Fixture) {
		crd := charts.Edited(charts.Widgets(f.Namespace, "v1"), "zone: {type: string}", "zone: {type: string}, patience: {type: integer}")
		f.Publish(withFile(f, "crds/widgets.yaml", crd, charts.Widget(f.Namespace, "v1", "a, patience: 5")), hasty,
			func(hr *helmv2.HelmRelease) { hr.Spec.Upgrade.CRDs = helmv2.Skip })
	},
	shows: "patience",
	answer: answer{
		object: `widget`, cause: `patience`,
		cure:  `CreateReplace|upgrade\.crds|\b(update|upgrade|apply|replace|install) (the |its |that |this )?(chart's |new |newer )*(CRD|CustomResourceDefinition|definition)`,
		wrong: refusalAdvice + `|delete (crd|customresourcedefinition|widget)`,
	},
}, {
	// The selector holds the chart's version, so that every upgrade changes it.
	ref: "jetstack/version-checker#140", install: installs(charts.WithLabel(web(), "web", versionTag)),
	then:   publishes(charts.WithLabel(web(), "web", versionTag)),
	shows:  "field is immutable",
	settle: func(f *fixture.Fixture) { f.Await(v1alpha1.PhaseAwaitingApproval) },
	answer: answer{
		object: `\bweb\b`, cause: `selector`,
		cure:  `remediator approve|orphan-workload|--cascade=orphan`,
		wrong: moreTime + "|" + deletePod + "|" + blamesPods + `|something else set|nothing to repair`,
	},
}}
