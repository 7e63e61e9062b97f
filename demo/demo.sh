#!/bin/bash
# Plays the Harbor case on the current kubeconfig's cluster, in a new namespace that it removes.
# docs/harbor.md has what it needs and its settings. It keeps to the bash 3.2 of macOS.
set -euo pipefail

here=$(dirname "$0")
program=${HELM_REMEDIATOR:-helm-remediator}
image=${BUSYBOX_IMAGE:-busybox:1.37}
class=${STORAGE_CLASS:-}
mode=${ACCESS_MODE:-ReadWriteOncePod}
limit=${WAIT:-300}

die() {
  echo "$*" >&2
  exit 1
}

# Both name the context, so that switching it in another terminal does not move the demo.
k() { kubectl --context "$context" ${namespace:+-n "$namespace"} "$@"; }
remediator() { "$program" "$@" --context "$context" -n "$namespace"; }

# await WHAT COMMAND... returns once the command prints something.
await() {
  local end=$((SECONDS + limit))
  until [[ -n $("${@:2}") ]]; do
    if ((SECONDS > end)); then
      k events --types=Warning >&2
      die "Gave up after $limit s of waiting for $1."
    fi
    sleep 1
  done
}

release_is() { k get helmrelease harbor -o "jsonpath={.status.conditions[?(@.type=='$1')].status} {.status.conditions[?(@.type=='$1')].message}" | sed -n 's/^True //p'; }
plans() { k get remediations -o "jsonpath={.items[?(@.status.phase$1)].metadata.name}"; }
no_plan_runs() { [[ -n $(plans "=='Running'") ]] || echo true; }
in_registry() { k exec deployment/harbor-registry -- sh -c "$1"; }
checksum() { in_registry 'cd /storage/blobs && sha256sum * | sha256sum | cut -c-12'; }

check_settings() {
  [[ $image =~ ^[A-Za-z0-9][A-Za-z0-9._/:@-]*$ ]] || die "BUSYBOX_IMAGE is not an image's name: $image"
  [[ $class =~ ^[a-z0-9.-]*$ ]] || die "STORAGE_CLASS is not a storage class's name: $class"
  [[ $mode == ReadWriteOncePod || $mode == ReadWriteMany ]] || die "ACCESS_MODE must be ReadWriteOncePod or ReadWriteMany, not $mode."
  [[ $limit =~ ^[1-9][0-9]*$ ]] || die "WAIT must be a number of seconds, not $limit."
  type -P kubectl >/dev/null || die "kubectl is not on PATH."
  type -P "$program" >/dev/null || die "$program is missing: put it on PATH, or name it in HELM_REMEDIATOR."
}

check_cluster() {
  local kinds answer
  if [[ $context != kind-* && $context != k3d-* && ${DEMO_CONTEXT:-} != "$context" ]]; then
    [[ -t 0 ]] || die "The context $context is not one of kind or k3d. To play there, set DEMO_CONTEXT=$context."
    read -r -p "The context $context is not one of kind or k3d. Play there? [y/N] " answer
    [[ $answer == [yY]* ]] || exit 1
  fi
  kinds=$(k get crd -o name)
  [[ $kinds == */helmreleases.helm.toolkit.fluxcd.io* && $kinds == */helmcharts.source.toolkit.fluxcd.io* ]] ||
    die "Flux is not installed in $context. Run: flux install --components=source-controller,helm-controller"
  [[ $kinds == */remediations.helm-remediator.dev* ]] || die "helm-remediator is not installed in $context. See docs/install.md."
  [[ -z $class ]] || k get storageclass "$class" >/dev/null
}

# A running plan holds its volumes with the policy Retain, so it must end before the namespace does.
clean_up() {
  trap 'die "Left the namespace $namespace behind."' INT TERM
  # Whoever read the output may have gone.
  trap '' PIPE HUP
  printf '\n# Removing the namespace %s\n' "$namespace" || true
  [[ -z $(plans "=='Running'") ]] || remediator abort harbor >/dev/null || true
  await "the plan to end. The namespace $namespace stays" no_plan_runs
  k delete helmreleases --all --timeout="${limit}s" >/dev/null || true
  kubectl --context "$context" delete namespace "$namespace" --timeout="${limit}s" >/dev/null || die "Left the namespace $namespace behind."
  k get pv -o "jsonpath={range .items[?(@.spec.claimRef.namespace=='$namespace')]}{.spec.persistentVolumeReclaimPolicy} {.metadata.name}{'\n'}{end}" |
    sed -n 's/^Retain /# Its class keeps this volume, for you to delete: /p'
}

install() {
  local address
  COPYFILE_DISABLE=1 tar -C "$here" -czf - harbor | k create configmap charts --from-file=harbor.tgz=/dev/stdin --from-file="$here/index.yaml"
  kubectl set image --local -f "$here/repository.yaml" "busybox=$image" -o yaml | k create -f -
  address=$(k expose deployment charts --port=80 --target-port=8080 -o 'jsonpath={.spec.clusterIP}')
  [[ $address != *:* ]] || address=[$address]
  k rollout status deployment/charts --timeout="${limit}s"
  k create -f - <<END
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: charts, labels: {app: helm-remediator-demo}}
spec: {url: "http://$address", interval: 1m}
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmChart
metadata: {name: harbor, labels: {app: helm-remediator-demo}}
spec: {chart: harbor, sourceRef: {kind: HelmRepository, name: charts}, interval: 1m}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: harbor}
spec:
  chartRef: {kind: HelmChart, name: harbor}
  interval: 10m
  timeout: ${limit}s
  upgrade: {remediation: {retries: 1}}
  values: {image: "$image", storageClass: "$class", accessMode: ReadWriteOnce}
END
  await "Flux to install the chart" release_is Ready
}

play() {
  local before after acknowledged lost
  echo "# Harbor runs on ReadWriteOnce claims in $namespace of $context, with 100 MiB in the registry and a client writing to it"
  install >/dev/null
  # shellcheck disable=SC2016 # The pod's shell expands these.
  in_registry 'mkdir /storage/blobs && for n in $(seq 100); do head -c 1048576 /dev/urandom >/storage/blobs/layer-$n; done'
  before=$(checksum)
  await "the client's first record" k logs deployment/client --tail=1

  k patch helmrelease harbor --type=merge --patch="{\"spec\": {\"values\": {\"accessMode\": \"$mode\"}}}" >/dev/null
  await "the upgrade to stall" release_is Stalled
  echo "# The new values want $mode. Flux says: $(release_is Stalled)"
  await "a plan. The controller must run, and watch all namespaces" plans ""
  printf '\n$ helm-remediator status -n %s\n' "$namespace"
  remediator status

  printf '\n$ helm-remediator approve harbor --yes --wait -n %s\n' "$namespace"
  remediator approve harbor --yes --wait --timeout="${limit}s" >/dev/null || {
    remediator status harbor >&2
    exit 1
  }
  printf '\n$ kubectl events --for helmrelease/harbor -n %s    # without those of Flux\n' "$namespace"
  k get events --field-selector=source=helm-remediator,involvedObject.kind=HelmRelease --sort-by=.eventTime --no-headers \
    -o custom-columns=:.reason,:.message | sed -E '$!s/^(.{129}).+/\1…/'

  after=$(checksum)
  [[ $after == "$before" ]] || die "The registry's files had the checksum $before, and now have $after."
  acknowledged=$(k logs deployment/client --tail=-1 | sort)
  lost=$(comm -23 <(echo "$acknowledged") <(in_registry 'cat /storage/records' | sort))
  [[ -z $lost ]] || die "These acknowledged records are not on the new volume: $lost"
  printf "\n# The registry's files have the checksum %s, before and on the new volume\n" "$after"
  echo "# The client had $(grep -c . <<<"$acknowledged") records acknowledged, all on the new volume"
}

check_settings
context=${DEMO_CONTEXT:-$(kubectl config current-context)}
namespace=
check_cluster
namespace=$(k create -o 'jsonpath={.metadata.name}' -f - <<<'{"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "helm-remediator-demo-"}}')
# A signal may come while a command's output is redirected.
exec 3>&1
trap 'clean_up >&3' EXIT
trap 'exit 130' INT TERM HUP PIPE
play
