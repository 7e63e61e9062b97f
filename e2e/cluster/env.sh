# Sourced: the environment of whatever runs in the cluster at $CLUSTER_DIR.
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
PROJECT_DIR=${scripts%/e2e/cluster}
export CLUSTER_DIR PROJECT_DIR KUBECONFIG=$CLUSTER_DIR/kubeconfig KUBECACHEDIR=/run/kube-cache
export PATH=$PROJECT_DIR/.tools/bin:$PATH
# CPU time is what the tests are short of, so the cluster's programs collect less garbage.
export GOGC=400 GOMEMLIMIT=${CLUSTER_GOMEMLIMIT:-2GiB}
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
