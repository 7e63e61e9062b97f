#!/bin/bash
# Starts containerd, the kubelet and kube-proxy in the background, on node1 the scheduler too, and returns
# once the node is ready. Only for use inside the namespaces of run.sh or extra-node.sh, which end them.
#
#   node.sh NUMBER DIR
set -euo pipefail

number=$1 dir=$2
log=$CLUSTER_DIR/log keep=$PROJECT_DIR/e2e/cluster/keep.sh suffix=
((number == 1)) || suffix=-node$number
cd "$dir"
packages=$PROJECT_DIR/.tools/node
mkdir bin cni image
ln -s "$PROJECT_DIR/e2e/cluster/losetup.sh" bin/losetup

# One image serves as the pod sandbox and as a shell for test workloads.
load_busybox() (
  cd image
  mkdir -p root/{bin,etc,tmp}
  chmod 1777 root/tmp
  cp "$packages/bin/busybox" root/bin/
  for applet in $(root/bin/busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$applet"; done
  tar -C root -cf layer.tar .
  cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 100000 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["test.local/busybox:1"], "Layers": ["layer.tar"]}]' >manifest.json
  tar -c layer.tar config.json manifest.json | ctr -n k8s.io images import - >/dev/null
)

cat >containerd.toml <<END
version = 2
root = "$dir/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.local/busybox:1"
restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$packages/usr/lib/cni"
conf_dir = "$dir/cni"
END
# Without a MAC address of its own, a bridge changes it as pods come and go, and drops their traffic.
ip link add cni0 address 02:00:0a:f4:00:01 type bridge
cat >cni/10.conflist <<END
{"cniVersion": "0.4.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "10.$((243 + number)).0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [127.0.0.1] # look-ups fail at once, and pods get no warning
maxPods: 500
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 0
volumeStatsAggPeriod: $((number == 1 ? 60 : 2))s
serializeImagePulls: false
volumePluginDir: $dir/flex
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
featureGates:
  KubeletInUserNamespace: true # tolerates rlimits that it may not raise
  # Without cgroupsPerQOS, a resize crashes the kubelet (kubernetes/kubernetes#137993). Under load it now and then begins one unasked.
  InPlacePodVerticalScaling: false
END

if ((number == 1)); then
  # A scheduler that misses the binding of a claim would otherwise park its pod for five minutes, and fail a test at its install.
  "$keep" scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0 \
    --kube-api-qps=500 --kube-api-burst=1000 --pod-max-in-unschedulable-pods-duration=5s &
fi
"$keep" "containerd$suffix" containerd -c containerd.toml &
load_busybox
PATH=$dir/bin:$PATH "$keep" "kubelet$suffix" kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$dir/kubelet" \
  --cert-dir "$dir/pki" --node-ip "10.99.0.$number" --housekeeping-interval=1m &
# Zero leaves the machine's conntrack settings alone. The short sync period keeps one test's
# endpoints from waiting for another's.
"$keep" "kube-proxy$suffix" kube-proxy --kubeconfig "$KUBECONFIG" --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 \
  --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0 --iptables-min-sync-period=100ms &
if ! timeout 180 bash -c 'until kubectl wait "node/$HOSTNAME" --for=condition=Ready &>/dev/null &&
  kubectl get serviceaccount default &>/dev/null; do sleep 0.5; done'; then
  echo "The node did not become ready:" >&2
  tail "$log"/{containerd,kubelet}"$suffix" "$log/controller-manager" >&2
  exit 1
fi
