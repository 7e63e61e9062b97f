#!/bin/bash
# Adds a node to run.sh's cluster, in pid, mount, UTS and network namespaces of its own, with the images in bin/.
#
#   extra-node.sh NUMBER      2 to 9; the node is nodeNUMBER, at 10.99.0.NUMBER
#
# Once the node is ready, it prints the pid of the node's first process. Killing that kills the node, and tells
# the cluster nothing. The node is removed when standard input ends, so also when the caller is killed.
set -euo pipefail

if [[ ! ${1:-} =~ ^[2-9]$ || -z ${CLUSTER_DIR:-} ]]; then
  echo "Usage, inside the test cluster: extra-node.sh 2..9" >&2
  exit 2
fi
number=$1 name=node$1 address=10.99.0.$1
here=$(dirname "$0")
dir=$CLUSTER_DIR/$name

# Descriptor 3 is node1's network namespace. All traffic between nodes goes through it.
on_node1() { nsenter --net=/proc/self/fd/3 "$@"; }

isolate() {
  hostname "$name"
  mount --make-rshared /
  local private
  for private in /run /var/log /var/lib/kubelet /var/lib/cni; do mount --mkdir -t tmpfs tmpfs $private; done
  ip link set lo up
  ip link add eth0 up type veth peer name "$name" netns /proc/self/fd/3
  ip addr add "$address" peer 10.99.0.1 dev eth0
  ip route add default via 10.99.0.1
  on_node1 ip link set "$name" up
  on_node1 ip route add "$address" dev "$name" src 10.99.0.1
  on_node1 ip route add "10.$((243 + number)).0.0/16" via "$address" src 10.99.0.1
  on_node1 sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
}

remove() {
  trap '' INT TERM HUP QUIT
  local first
  for first in $(pgrep -P "$holder"); do kill -KILL "$first" || true; done
  wait "$holder" 2>/dev/null || true
  ip link delete "$name" 2>/dev/null || true
  "$here/remove-cgroups.sh" "$dir"
  rm -rf --one-file-system "$dir"
  kubectl delete node,csinode "$name" --ignore-not-found >/dev/null
  # The pod garbage collector would take a minute.
  kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$name" --force --wait=false &>/dev/null
}

if [[ $$ == 1 ]]; then
  isolate
  "$here/node.sh" "$number" "$dir"
  for image in "$PROJECT_DIR"/bin/*.tar; do ctr -n k8s.io images import "$image" >/dev/null; done
  touch "$dir/ready"
  sleep infinity &
  wait
fi

# An earlier node of this name may still be on its way out.
exec 9>"$dir.lock"
flock 9
mkdir "$dir"
unshare --net --mount --uts --pid --fork --mount-proc --kill-child "$0" "$number" 3</proc/self/ns/net >&2 9>&- &
holder=$!
trap remove EXIT
trap 'exit 130' INT TERM HUP QUIT PIPE
until [[ -e $dir/ready ]]; do
  kill -0 "$holder" 2>/dev/null || exit 1
  sleep 0.1
done
pgrep -P "$holder"
read -r || true
