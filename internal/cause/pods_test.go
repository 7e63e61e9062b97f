package cause

import (
	"strings"
	"testing"
)

const (
	retry     = "flux reconcile helmrelease app --reset --force -n shop"
	withClaim = plainSpec + ", volumes: [{name: a, persistentVolumeClaim: {claimName: data}}]"
	withEnv   = "containers: [{name: main, env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: password}}}]}]"
	withFiles = "containers: [{name: main, volumeMounts: [{name: a}]}], volumes: [{name: a, configMap: {name: files}}]"
	files     = "{apiVersion: v1, kind: ConfigMap, metadata: {name: files}}"
	lazyClass = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: lazy}, volumeBindingMode: WaitForFirstConsumer}"
	deleted   = `deletionTimestamp: "2026-01-01T12:02:00Z", finalizers: [example.com/hold]`
	running   = `phase: Running, containerStatuses: [{name: main, state: {running: {startedAt: "` + during + `"}}}]`
)

var (
	creating = waiting("Pending", "ContainerCreating", "")
	noImage  = waiting("Pending", "ImagePullBackOff", "Back-off pulling image")
)

func TestContainers(t *testing.T) {
	play(t, map[string]scene{
		"image": web(plainSpec, noImage, event("Pod", webPod, "Failed", `Failed to pull image "web:2": not found`), event("Pod", webPod, "Failed", "Error: ErrImagePull")).
			gives(ImagePull, "Pod shop/"+webPod+" of Deployment shop/web", `"web:2": not found`, "kubectl describe pod "+webPod+" -n shop", "then "+retry),
		"any wording of a timeout": web(plainSpec, noImage).with(func(s *scene) { s.failure = "something new" }).gives(ImagePull, "The image is web:2"),
		"many pods":                web(plainSpec, noImage, pod("web-b", "new", plainSpec, noImage)).gives(ImagePull),
		"old pod":                  web(plainSpec, noImage, pod("web-b", "old", plainSpec, crashing("Error", 1))).gives(ImagePull),
		"crash":                    web(plainSpec, crashing("Error", 3)).gives(CrashLoop, "exit code 3", "kubectl logs "+webPod+" -c main -n shop"),
		"crash beside the old pod": web(withClaim, crashing("Error", 1), claim("", "Bound"), pod("web-b", "old", "nodeName: a, "+withClaim, readyPod)).
			gives(CrashLoop, "The old pod web-b still uses claim data"),
		"memory": web("containers: [{name: main, resources: {limits: {memory: 8Mi}}}]", crashing("OOMKilled", 137)).gives(OutOfMemory, "limit is 8Mi"),
		"liveness": web(plainSpec, crashing("Error", 137), event("Pod", webPod, "Unhealthy", "Liveness probe failed: "+output),
			event("Pod", webPod, "Killing", "Container main failed liveness probe, will be restarted")).gives(ProbeFailing, "liveness probe"),
		"readiness": web("containers: [{name: main, readinessProbe: {}}]", running, event("Pod", webPod, "Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503 "+output)).
			gives(ProbeFailing, "readiness probe", "statuscode: 503"),
		"root":       web(plainSpec, waiting("Pending", "CreateContainerConfigError", "container has runAsNonRoot and image will run as root")).gives(CannotStart, "runAsUser"),
		"init":       web("initContainers: [{name: wait}], "+plainSpec, `phase: Pending, initContainerStatuses: [{name: wait, state: {running: {}}}]`).gives(StillRunning, "-c wait"),
		"slow pull":  web(plainSpec, creating, event("Pod", webPod, "Pulling", "Pulling image")).gives(Progressing, "still pulling"),
		"no rule":    web(plainSpec, creating).gives(Unknown, "Deployment shop/web is not ready, and we do not know why", "Pod "+webPod+" is Pending"),
		"sandbox":    web(plainSpec, creating, event("Pod", webPod, "FailedCreatePodSandBox", "no IP addresses available")).gives(NodeTrouble, "no IP addresses"),
		"evicted":    web(plainSpec, "phase: Failed, reason: Evicted, message: low on ephemeral-storage").gives(NodeTrouble, "ephemeral-storage"),
		"dead node":  web(plainSpec, `phase: Running, conditions: [{type: Ready, status: "False"}, {type: ContainersReady, status: "True"}]`).gives(NodeTrouble, "probably"),
		"gate":       web("readinessGates: [{conditionType: lb}], "+plainSpec, `phase: Running, conditions: [{type: ContainersReady, status: "True"}]`).gives(ProbeFailing, "gate lb"),
		"no room":    web(plainSpec, unscheduled("1 node(s) had untolerated taint, 2 Insufficient cpu")).gives(Unschedulable, "Lower the pod's requests").not("toleration", "maxUnavailable"),
		"host port":  web(plainSpec, unscheduled("1 node(s) didn't have free ports"), pod("web-b", "old", plainSpec, readyPod)).gives(Unschedulable, "maxUnavailable"),
		"pod's hold": scene{chart: deployment(plainSpec), live: docs(liveDeployment(""), pod("web-b", "old", plainSpec, running, deleted))}.gives(Terminating, "example.com/hold"),
		"Ready between two crashes": scene{chart: deployment(plainSpec), live: docs(liveDeployment(available), pod(webPod, "new", plainSpec, readyPod+`, containerStatuses: [{name: main,
			ready: true, restartCount: 3, state: {running: {startedAt: "2026-01-01T12:09:58Z"}},
			lastState: {terminated: {exitCode: 1, startedAt: "2026-01-01T12:09:20Z", finishedAt: "2026-01-01T12:09:25Z"}}}]`))}.gives(CrashLoop, "--previous"),
	})
}

func TestReferences(t *testing.T) {
	noKey := waiting("Pending", "CreateContainerConfigError", "couldn't find key password in Secret shop/login")
	noFiles := event("Pod", webPod, "FailedMount", `MountVolume.SetUp failed for volume "a" : configmap "files" not found`)
	play(t, map[string]scene{
		"key":         web(withEnv, noKey, "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: "+output+"}}").gives(MissingReference, "Secret shop/login has no key password"),
		"volume":      web(withFiles, creating).gives(MissingReference, "ConfigMap shop/files does not exist", "Create it"),
		"chart's own": web(withFiles, creating).with(func(s *scene) { s.chart, s.spec = docs(s.chart, files), "upgrade: {cleanupOnFail: true}" }).gives(MissingReference).not("Create it"),
		"arrived":     web(withFiles, creating, noFiles, files).gives(Progressing, "exists now"),
		"may not see": web(withFiles, creating, noFiles).with(func(s *scene) { s.forbidden = []string{"ConfigMap"} }).
			gives(MountFailed, `configmap "files" not found`, "ConfigMap shop/files: this account may not read that"),
	})
}

func TestVolumes(t *testing.T) {
	const unbound = "pod has unbound immediate PersistentVolumeClaims"
	holder := func(owner string) string { return pod("web-b", owner, "nodeName: a, "+withClaim, readyPod) }
	alone := func(live ...string) scene { return scene{chart: claim("", "Pending"), live: docs(live...)} }
	play(t, map[string]scene{
		"no claim":   web(withClaim, unscheduled(`persistentvolumeclaim "data" not found`)).gives(MissingReference, "PersistentVolumeClaim shop/data does not exist"),
		"no class":   web(withClaim, unscheduled(unbound), claim("storageClassName: fast", "Pending")).gives(ClaimPending, "StorageClass fast does not exist"),
		"no default": alone(claim("", "Pending")).gives(ClaimPending, "has no StorageClass"),
		"class arrived": alone(claim("storageClassName: lazy", "Pending"), lazyClass,
			event("PersistentVolumeClaim", "data", "ProvisioningFailed", `storageclass.storage.k8s.io "lazy" not found`)).gives(Progressing, "exists now"),
		"provisioner": alone(claim("storageClassName: lazy", "Pending"), lazyClass, event("PersistentVolumeClaim", "data", "ProvisioningFailed", "pool is full")).gives(ClaimPending, "pool is full"),
		"no consumer": alone(claim("storageClassName: lazy", "Pending"), lazyClass).gives(ClaimPending, "no pod does"),
		"lost":        alone(claim("volumeName: pv", "Lost")).gives(ClaimLost, "before you delete anything"),
		"claim waits for its pod": web(withClaim, unscheduled("1 Insufficient memory"), claim("storageClassName: lazy", "Pending"), lazyClass).
			with(func(s *scene) { s.chart = docs(claim("", "Pending"), s.chart) }).gives(Unschedulable),
		"claim is being deleted": alone(claim("volumeName: pv", "Bound", deleted), holder("old")).gives(Terminating, "pod web-b still uses it", "patch persistentvolume pv").not("kubectl delete"),
		"one pod only": web(withClaim, unscheduled("ReadWriteOncePod"), claim("accessModes: [ReadWriteOncePod]", "Bound"), holder("old")).
			gives(VolumeInUse, "which pod web-b has", "Recreate", "kubectl patch deployment web"),
		"one node only": web("nodeName: b, "+withClaim, creating, claim("accessModes: [ReadWriteOnce]", "Bound"), holder("old"), event("Pod", webPod, "FailedAttachVolume", "Multi-Attach error")).
			gives(VolumeInUse, "Recreate"),
		"another workload's": web(withClaim, unscheduled("ReadWriteOncePod"), claim("accessModes: [ReadWriteOncePod]", "Bound"), holder("other")).gives(VolumeInUse).not("Recreate"),
		"two nodes may":      web("nodeName: b, "+withClaim, creating, claim("accessModes: [ReadWriteOnce]", "Bound"), holder("old")).gives(Unknown),
	})
}

func TestStatefulSets(t *testing.T) {
	set := func(template, spec, status string) string {
		return "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, uid: db}, spec: {template: {spec: {" + template + "}}, " + spec + "}, status: {" + status + "}}"
	}
	db := func(template, spec string, pods ...string) scene {
		return scene{chart: set(template, spec, ""), live: docs(append(pods, set(template, spec, "currentRevision: a, updateRevision: c"))...)}
	}
	replica := func(name, revision, spec, status string) string {
		return pod(name, "db", spec, status, "labels: {controller-revision-hash: "+revision+"}")
	}
	const mended, remove = "containers: [{name: main, image: web:3}]", "kubectl delete pod db-0 -n shop"
	stale := replica("db-0", "b", plainSpec, noImage)
	play(t, map[string]scene{
		"abandoned":       db(mended, "", stale).gives(AbandonedPod, "Pod shop/db-0 of StatefulSet shop/db", remove, "then "+retry),
		"crashing":        db(mended, "", replica("db-0", "b", plainSpec, crashing("Error", 1))).gives(AbandonedPod, remove),
		"only relabelled": db(plainSpec, "", replica("db-0", "b", plainSpec, crashing("Error", 1))).gives(CrashLoop).not(remove),
		"current":         db(plainSpec, "", replica("db-0", "c", plainSpec, noImage)).gives(ImagePull, "delete the pod afterwards").not(remove),
		"same image":      db(plainSpec, "", stale).gives(ImagePull).not(remove),
		"same reference":  db(withFiles, "", replica("db-0", "b", withFiles, creating)).gives(MissingReference).not(remove),
		"other reference": db(mended, "", replica("db-0", "b", withFiles, creating)).gives(AbandonedPod),
		"same selector":   db("nodeSelector: {a: b}, "+mended, "", replica("db-0", "b", "nodeSelector: {a: b}, "+plainSpec, unscheduled("selector"))).gives(Unschedulable),
		"other selector":  db(mended, "", replica("db-0", "b", "nodeSelector: {a: b}, "+plainSpec, unscheduled("selector"))).gives(AbandonedPod),
		"partition":       db(mended, "updateStrategy: {rollingUpdate: {partition: 1}}", stale).gives(ImagePull).not(remove),
		"new one fails":   db(mended, "replicas: 2", stale, replica("db-1", "c", mended, crashing("Error", 1))).gives(ImagePull).gives(CrashLoop).not(remove),
		"Ready":           db(mended, "", replica("db-0", "b", plainSpec, readyPod)).gives(Unknown).not(remove),
		"failed rollback": db(mended, "", stale).with(func(s *scene) { s.more = `{type: Remediated, status: "False", reason: RollbackFailed}` }).
			gives(AbandonedPod, remove).gives(ImagePull).gives(RollbackFailed),
		"rolled back from it": db(mended, "", stale).with(func(s *scene) {
			s.chart, s.more = set(plainSpec, "", ""), `{type: Remediated, status: "False", reason: RollbackFailed}`
		}).gives(ImagePull).gives(AbandonedPod, "A retry may bring the same pod back").gives(RollbackFailed),
		"other account":   db("serviceAccountName: db, "+plainSpec, "", replica("db-0", "b", plainSpec, crashing("Error", 1))).gives(AbandonedPod),
		"sidecar dropped": db("containers: [{name: db}]", "", replica("db-0", "b", "containers: [{name: db}, {name: main}]", crashing("Error", 1))).gives(AbandonedPod),
		"keeps a claim": db(mended, "", replica("db-0", "b", "nodeName: a, volumes: [{name: d, persistentVolumeClaim: {claimName: data}}], "+plainSpec, noImage),
			`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, deletionTimestamp: "`+during+`", finalizers: [kubernetes.io/pvc-protection]}, spec: {volumeName: v}}`).
			gives(Terminating, "set its volume to Retain").not(remove),
		"claim refused": db(mended, "", limit("requests.storage: 500Mi"), event("StatefulSet", "db", "FailedCreate", `create Claim data-db-0 for Pod db-0 in StatefulSet db failed error: `+
			`persistentvolumeclaims "data-db-0" is forbidden: exceeded quota: q, requested: requests.storage=1Gi`)).gives(QuotaExceeded, "ResourceQuota shop/q"),
	})
}

func limit(hard string) string {
	return "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {" + hard + "}}}"
}

var overPods = event("ReplicaSet", "web-7d4f9", "FailedCreate", `pods "a" is forbidden: exceeded quota: q, requested: pods=1, used: pods=2, limited: pods=2`)

// A rollback makes every object ready, which must never read as a cause that has passed.
func TestAfterARollback(t *testing.T) {
	born := event("Pod", webPod, "Scheduled", "")
	noFiles := event("Pod", webPod, "FailedMount", `configmap "files" not found`)
	play(t, map[string]scene{
		"no events": rolledBack(plainSpec).gives(Unknown, "Flux has undone the attempt", "had changed spec.template.spec.containers"),
		"image":     rolledBack(plainSpec, born, event("Pod", webPod, "Failed", "Failed to pull image")).gives(ImagePull, "is gone", "get events").not("describe pod"),
		"crash":     rolledBack(plainSpec, born, event("Pod", webPod, "Started", ""), event("Pod", webPod, "BackOff", "Back-off restarting failed container")).gives(CrashLoop).not("kubectl logs"),
		"probe":     rolledBack(plainSpec, born, event("Pod", webPod, "Started", ""), event("Pod", webPod, "Unhealthy", "Readiness probe failed: "+output)).gives(ProbeFailing),
		"old pod":   rolledBack(plainSpec, event("Pod", webPod, "Unhealthy", "Readiness probe failed")).gives(Unknown),
		"other pod": rolledBack(plainSpec, event("Pod", "web-api-7d4f9-x2k4j", "FailedScheduling", "Insufficient cpu")).gives(Unknown),
		"volume": rolledBack(withClaim, claim("accessModes: [ReadWriteOncePod]", "Bound"), pod("web-b", "new", "nodeName: a, "+withClaim, readyPod),
			event("Pod", webPod, "FailedScheduling", "ReadWriteOncePod")).gives(VolumeInUse, "Recreate").not("kubectl patch"),
		"reference":       rolledBack(withFiles).gives(MissingReference, "ConfigMap shop/files"),
		"chart's own":     rolledBack(withFiles).with(func(s *scene) { s.chart = docs(s.chart, files) }).gives(Unknown),
		"reference is in": rolledBack(withFiles, born, noFiles, files).gives(Passed, retry),
		"quota":           rolledBack(plainSpec, limit("pods: 2"), overPods).gives(QuotaExceeded, "maxSurge"),
		"quota raised":    rolledBack(plainSpec, limit("pods: 3"), overPods).gives(Passed, "no longer in the way"),
		"quota raised for one of three": rolledBack(plainSpec, limit("pods: 3"), overPods).with(func(s *scene) {
			s.chart = strings.Replace(s.chart, "spec: {", "spec: {replicas: 3, ", 1)
		}).gives(QuotaExceeded, "If you have raised it enough"),
		"quota deleted": rolledBack(plainSpec, overPods).gives(Passed, "no longer in the way"),
	})
}

func TestHooks(t *testing.T) {
	const job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, uid: migrate}, spec: {template: {spec: {" + plainSpec + "}}}, status: {"
	hook := func(status string, others ...string) scene {
		return scene{failure: "pre-upgrade hooks failed: " + timedOut, hook: job + "}}", live: docs(append(others, job+status+"}}")...)}
	}
	ended := func(phase, state string) string {
		return pod("migrate-x2k4j", "migrate", plainSpec, "phase: "+phase+", containerStatuses: [{name: main, state: {terminated: {"+state+"}}}]")
	}
	const failed, complete = `conditions: [{type: Failed, status: "True", message: past its deadline}]`, `conditions: [{type: Complete, status: "True"}]`
	play(t, map[string]scene{
		"failed":   hook(failed, ended("Failed", "exitCode: 2, message: "+output)).gives(HookFailed, "The pre-upgrade hook Job shop/migrate fails", "kubectl logs migrate-x2k4j -c main"),
		"deadline": hook(failed).gives(HookFailed, "activeDeadlineSeconds"),
		"image":    hook("", pod("migrate-x2k4j", "migrate", plainSpec, noImage)).gives(ImagePull, "pre-upgrade hook"),
		"runs":     hook("", pod("migrate-x2k4j", "migrate", plainSpec, running)).gives(StillRunning, "spec.timeout"),
		"deleted":  hook("").with(func(s *scene) { s.live = "" }).gives(HookFailed, "no pod is left"),
		"slow":     hook(complete, ended("Succeeded", `startedAt: "`+noon+`", finishedAt: "2026-01-01T12:08:00Z"`)).gives(TimeoutTooShort, "ran for 8m0s"),
		"late":     hook(complete, ended("Succeeded", `startedAt: "2026-01-01T12:07:00Z", finishedAt: "2026-01-01T12:08:00Z"`)).gives(TimeoutTooShort, "a retry is enough"),
		"in time":  hook(complete, ended("Succeeded", `startedAt: "`+noon+`", finishedAt: "2026-01-01T12:01:00Z"`)).gives(Passed),
		"needs the chart's": hook("", pod("migrate-x2k4j", "migrate", withFiles, creating)).with(func(s *scene) { s.chart = files }).
			gives(MissingReference, "only after this hook"),
		"named hook": web("initContainers: [{name: wait, args: [job, migrate]}], "+plainSpec, `phase: Pending, initContainerStatuses: [{name: wait, state: {running: {}}}]`).
			with(func(s *scene) { s.laterHook = true }).gives(StillRunning, "names the hook migrate", "Read its log. If it waits for the hook migrate"),
		"deadlock": web(plainSpec, crashing("Error", 1)).with(func(s *scene) { s.laterHook = true }).gives(CrashLoop, "If it waits for the hook migrate", "disableWait"),
		"no hook":  scene{chart: job + "}}", live: docs(job+failed+"}}", ended("Failed", "exitCode: 2"))}.gives(JobFailed, "delete it before"),
	})
}
