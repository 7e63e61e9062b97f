#!/bin/bash
# Starts etcd, kube-apiserver and kube-controller-manager in the background, and returns once
# the API server is ready. Only for use inside run.sh's namespaces, which end them.
#
#   control-plane.sh DIR PORT      writes DIR/kubeconfig
set -euo pipefail

mkdir -p "$1"/{pki,log}
cd "$1"
port=$2
export KUBECONFIG=$PWD/kubeconfig

openssl ecparam -name prime256v1 -genkey -noout -out pki/sa.key
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout pki/api.key -out pki/api.crt \
  -subj /CN=test -days 30 -addext subjectAltName=IP:127.0.0.1,IP:10.99.0.1,IP:10.96.0.1 2>/dev/null
token=$(openssl rand -hex 16)
openssl rand -hex 16 >pki/audited.token
cat >pki/tokens.csv <<END
$token,admin,admin,system:masters
$(<pki/audited.token),helm-remediator-test,helm-remediator-test,system:masters
END
# Pods reach the node's address too.
cat >kubeconfig <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "test",
 "clusters": [{"name": "test", "cluster": {"server": "https://10.99.0.1:$port", "certificate-authority-data": "$(base64 -w0 pki/api.crt)"}}],
 "users": [{"name": "admin", "user": {"token": "$token"}}],
 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}
END
cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts:helm-remediator-system"]}
- {level: Metadata, users: [helm-remediator-test]}
END
# As on RKE2, a namespace with no label is restricted.
cat >admission.yaml <<END
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: PodSecurity
  configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1
    kind: PodSecurityConfiguration
    defaults: {enforce: restricted, enforce-version: latest}
END

etcd=http://127.0.0.1:$((port + 1000))
etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
  --listen-peer-urls "http://127.0.0.1:$((port + 2000))" &>log/etcd &
kube-apiserver --etcd-servers="$etcd" --advertise-address=10.99.0.1 --secure-port="$port" \
  --service-cluster-ip-range=10.96.0.0/16 --tls-cert-file=pki/api.crt --tls-private-key-file=pki/api.key \
  --token-auth-file=pki/tokens.csv --authorization-mode=RBAC --allow-privileged --enable-priority-and-fairness=false \
  --service-account-key-file=pki/sa.key --service-account-signing-key-file=pki/sa.key \
  --service-account-issuer=https://test --kubelet-preferred-address-types=InternalIP \
  --admission-control-config-file=admission.yaml --audit-policy-file=audit.yaml \
  --audit-log-path=log/audit --audit-log-maxsize=10000 &>log/apiserver &
if ! timeout 180 bash -c 'until kubectl get --raw /readyz &>/dev/null; do sleep 0.5; done'; then
  echo "The API server did not start:" >&2
  tail log/etcd log/apiserver >&2
  exit 1
fi
# The garbage collector learns of new kinds only every 30 s, so these go first.
kubectl create -f "$PROJECT_DIR/.tools/crds" >/dev/null
if [[ -f $PROJECT_DIR/config/crd/kustomization.yaml ]]; then
  kubectl apply -k "$PROJECT_DIR/config/crd" >/dev/null
fi
kubectl label namespace default pod-security.kubernetes.io/enforce=privileged >/dev/null
# A node that is starved of CPU by parallel tests is not a dead node.
kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port=0 \
  --kube-api-qps=500 --kube-api-burst=1000 --node-monitor-grace-period=10m --flex-volume-plugin-dir="$PWD/flex" \
  --service-account-private-key-file=pki/sa.key --root-ca-file=pki/api.crt &>log/controller-manager &
