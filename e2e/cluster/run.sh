#!/bin/bash
# Runs a command beside a throwaway one-node Kubernetes cluster whose pods really run.
#
#   run.sh COMMAND [ARG...]      KUBECONFIG, CLUSTER_DIR, PROJECT_DIR and PATH are set for COMMAND
#
# Everything lives in new pid, mount, UTS and network namespaces with no route out, and ends with
# COMMAND, so clusters can run side by side. Pods can use the image test.local/busybox:1. There is
# no DNS. Logs are in $CLUSTER_DIR/log. extra-node.sh adds nodes.
set -euo pipefail

die() {
  echo "$*" >&2
  exit 1
}

clean_up() {
  trap '' INT TERM HUP QUIT
  # The namespace's first process takes all others with it.
  local first
  for first in $(pgrep -P "$holder"); do kill -KILL "$first"; done
  wait "$holder" 2>/dev/null || true
  "$(dirname "$0")/remove-cgroups.sh" "$CLUSTER_DIR" "$CLUSTER_DIR"/node*
  rmdir /sys/fs/cgroup/k8s.io /sys/fs/cgroup/*/k8s.io 2>/dev/null || true # unless another cluster has pods
  rm -rf --one-file-system "$CLUSTER_DIR"
}

isolate() {
  hostname node1
  mount --make-rshared /
  ip link set lo up
  ip link add node0 type bridge
  ip addr add 10.99.0.1/24 dev node0
  ip link set node0 up
  ip route add default dev node0
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/log
  mkdir -p "$CLUSTER_DIR"/{sysctl,var/upper,var/work}
  mount -t overlay overlay -o "lowerdir=/var/lib,upperdir=$CLUSTER_DIR/var/upper,workdir=$CLUSTER_DIR/var/work" /var/lib
  # The kubelet sets these machine-wide unless they already read as it wants.
  local setting name copy
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    name=${setting%=*}
    copy=$CLUSTER_DIR/sysctl/${name//\//_}
    echo "${setting#*=}" >"$copy"
    [[ ! -e /proc/sys/$name ]] || mount --bind "$copy" "/proc/sys/$name"
  done
}

if [[ $$ != 1 ]]; then
  (($#)) || die "Usage: run.sh COMMAND [ARG...]"
  [[ $(uname -s) == Linux ]] || die "The test cluster needs Linux: run this in a Debian 12 virtual machine."
  ((EUID == 0)) || die "The test cluster needs root: run this again with sudo."
  for program in openssl pgrep; do
    type -P $program >/dev/null || die "$program is missing: install the packages openssl and procps."
  done
  unshare --net --mount true 2>/dev/null || die "Cannot create namespaces: use a virtual machine or a privileged container."
  "$(dirname "$0")/tools.sh" cluster gluster xfs crds
  # Not /tmp, which is often a tmpfs: volumes need a disk's timestamps.
  CLUSTER_DIR=$(mktemp -d -p "${TMPDIR:-/var/tmp}" cluster.XXXXXX)
  export CLUSTER_DIR
  setpriv --pdeathsig KILL unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$0" "$@" <&0 &
  holder=$!
  echo "$holder" >"$CLUSTER_DIR/holder.pid"
  trap clean_up EXIT
  trap 'exit 130' INT TERM HUP QUIT
  wait "$holder"
  exit
fi

source "$(dirname "$0")/env.sh"
isolate
"$scripts/control-plane.sh" "$CLUSTER_DIR" 6443
"$scripts/node.sh" 1 "$CLUSTER_DIR"
"$@" <&0 &
wait $!
