#!/bin/bash
# Installs the pinned programs that the tests need into .tools/, and changes nothing else.
#
#   tools.sh [GROUP...]      rsync, lint, generator, crds, cluster, gluster, xfs, promtool, which are the default; image-ARCH, release
#
# Runnable programs end up in .tools/bin. A group is installed again when its recipe changes.
set -euo pipefail

cd "$(dirname "$0")/../.."
tools=$(realpath -m .tools)
mkdir -p "$tools"/{bin,stamps}

die() {
  echo "$*" >&2
  exit 1
}

# quietly shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$output"
}

# conda_env NAME PACKAGE... creates .tools/NAME.
conda_env() {
  local client prefix=$tools/$1
  client=$(type -P micromamba || type -P mamba || type -P conda) ||
    die "No conda client found: install micromamba, mamba or conda and put it on PATH."
  rm -rf "$prefix"
  quietly "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
}

# apt_own runs an apt command on package lists of our own, so that it needs no root.
apt_own() {
  "$1" -o Dir::State::Lists="$tools/apt/$arch/lists" -o Dir::Cache="$tools/apt/$arch/cache" \
    -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o Dir::State::Status=/dev/null \
    -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# resolve turns NAME=UPSTREAM into Debian's newest revision of that upstream version.
resolve() {
  local name=${1%=*} version
  if [[ $1 == *=* ]]; then
    for version in $(apt_own apt-cache madison "$name" | cut -d'|' -f2); do
      if [[ ${version#*:} == "${1#*=}"[-+~]* ]]; then
        echo "$name=$version"
        return
      fi
    done
    echo "This system's archive has no $name ${1#*=}: taking the version that it has." >&2
  fi
  echo "$name"
}

# debian DIR PACKAGE[=UPSTREAM]... unpacks packages into .tools/DIR, each with its record for scanners. They are for $arch, if set.
debian() {
  type -P apt-get dpkg >/dev/null || die "apt-get and dpkg are missing: run the tests on Debian 12."
  local arch=${arch:-$(dpkg --print-architecture)}
  if [[ ${apt_updated:-} != "$arch" ]]; then
    mkdir -p "$tools/apt/$arch"/{lists/partial,cache}
    quietly apt_own apt-get update
    apt_updated=$arch
  fi
  local root=$tools/$1 package wanted=()
  for package in "${@:2}"; do wanted+=("$(resolve "$package")"); done
  rm -rf "$root"
  mkdir -p "$root"/{debs,var/lib/dpkg/status.d}
  (cd "$root/debs" && quietly apt_own apt-get download "${wanted[@]}")
  for package in "$root"/debs/*.deb; do
    dpkg -x "$package" "$root"
    dpkg -f "$package" >"$root/var/lib/dpkg/status.d/$(dpkg -f "$package" Package)"
  done
  rm -r "$root/debs"
}

# wrap DIR PROGRAM... puts unpacked programs in .tools/bin, each with its own libraries.
wrap() {
  local root=$tools/$1 program lib
  lib=lib/$(uname -m)-linux-gnu
  for program in "${@:2}"; do
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" XTABLES_LIBDIR="%s" exec "%s" "$@"\n' \
      "$root/usr/$lib:$root/$lib" "$root/usr/$lib/xtables" "$root/$program" >"$tools/bin/.new"
    chmod +x "$tools/bin/.new"
    mv "$tools/bin/.new" "$tools/bin/${program##*/}"
  done
}

# link DIR PROGRAM... puts programs that need no libraries of ours in .tools/bin.
link() {
  local program
  for program in "${@:2}"; do ln -sfn "../$1/$program" "$tools/bin/${program##*/}"; done
}

rsync_packages=(rsync=3.5.0 libacl1 liblz4-1 libpopt0 libssl3 libxxhash0 libzstd1 zlib1g)

install_rsync() {
  debian rsync "${rsync_packages[@]}"
  wrap rsync usr/bin/rsync
}

# install_image ARCH unpacks what the image has besides the program.
install_image() {
  arch=$1 debian "image-$1" "${rsync_packages[@]}" libc6 ca-certificates base-files
}

install_release() {
  conda_env release goreleaser=2.11.2 syft=1.44.0 kubernetes-helm=3.19.0 kustomize=5.8.1
}

install_lint() {
  conda_env lint golangci-lint=2.12.2
  link lint/bin golangci-lint
}

install_generator() {
  GOBIN=$tools/bin quietly go install sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
}

flux_apis=(github.com/fluxcd/{helm,source,kustomize,notification}-controller/api)

install_crds() {
  rm -rf "$tools/crds"
  quietly "$tools/bin/controller-gen" crd "paths=${flux_apis[0]}/v2" "paths=${flux_apis[1]}/v1" \
    "paths=${flux_apis[2]}/v1" "paths=${flux_apis[3]}/v1" "paths=${flux_apis[3]}/v1beta3" "output:crd:dir=$tools/crds"
}

install_promtool() {
  debian prometheus prometheus=2.42.0
  link prometheus/usr/bin promtool
}

# KUBERNETES picks another of conda-forge's versions.
kubernetes=${KUBERNETES:-1.34.3}

install_cluster() {
  conda_env kubernetes etcd=3.4.16 kubernetes-server="$kubernetes" kubernetes-client="$kubernetes" kubernetes-helm=3.19.0
  link kubernetes/bin etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl
  conda_env helm4 kubernetes-helm=4.2.0
  ln -sfn ../kubernetes/bin/helm "$tools/bin/helm3"
  ln -sfn ../helm4/bin/helm "$tools/bin/helm4"

  debian node containerd=1.6.20 runc=1.1.5 containernetworking-plugins=1.1.1 busybox-static=1.35.0 \
    iptables=1.8.9 iproute2=6.1.0 libseccomp2 libip4tc2 libip6tc2 libxtables12 libmnl0 libnetfilter-conntrack3 \
    libnfnetlink0 libnftnl11 libbpf1 libbsd0 libmd0 libcap2 libelf1
  link node usr/bin/{containerd,containerd-shim-runc-v2,ctr}
  local program
  for program in ip{,6}tables{,-save,-restore}; do
    ln -s xtables-nft-multi "$tools/node/usr/sbin/$program"
    wrap node "usr/sbin/$program"
  done
  wrap node usr/sbin/runc bin/ip

  debian redis redis-server=7.0.15 redis-tools=7.0.15 libatomic1 libjemalloc2 liblzf1 libssl3 libsystemd0
  wrap redis usr/bin/redis-{server,cli,check-aof,check-rdb}
}

install_gluster() {
  debian gluster glusterfs-common=10.3 glusterfs-client=10.3 glusterfs-server=10.3 libglusterfs0=10.3 libgfrpc0=10.3 libgfxdr0=10.3 \
    libacl1 libaio1 libssl3 libtirpc3 liburcu8 libuuid1
  wrap gluster usr/sbin/glusterfs{,d}
  local lib
  lib=usr/lib/$(uname -m)-linux-gnu
  mkdir -p "$tools/gluster/plugins/$lib"
  mv "$tools/gluster/$lib/glusterfs" "$tools/gluster/plugins/$lib/"
}

install_xfs() {
  debian xfs xfsprogs=6.1.0 libblkid1 libinih1 liburcu8 libuuid1 libedit2 libtinfo6 libbsd0 libmd0
  wrap xfs sbin/mkfs.xfs usr/sbin/xfs_db
}

ensure() {
  local recipe
  recipe=$(declare -f "install_${1%%-*}") || die "Unknown group of tools: $1."
  recipe+=$tools
  [[ $1 != cluster ]] || recipe+=$kubernetes
  [[ $1 != rsync && $1 != image-* ]] || recipe+=${rsync_packages[*]}
  if [[ $1 == crds ]]; then
    ensure generator
    recipe+=$(go list -m "${flux_apis[@]}")
  fi
  [[ $(cat "$tools/stamps/$1" 2>/dev/null) != "$recipe" ]] || return 0
  echo "Installing $1 into .tools/" >&2
  "install_${1%%-*}" "${1#*-}"
  echo "$recipe" >"$tools/stamps/$1"
}

[[ $(uname -s) == Linux ]] || die "The test tools need Linux: run this in a Debian 12 virtual machine."
exec 9>"$tools/lock"
flock 9
(($#)) || set -- rsync cluster gluster xfs lint promtool crds
for group; do ensure "$group"; done
