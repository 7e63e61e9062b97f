#!/bin/bash
# Builds or publishes a release. Run it through `make release` or `make publish`. docs/releasing.md has the variables.
set -euo pipefail
export LC_ALL=C
cd "$(dirname "$0")/.."

all_platforms=linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64
export VERSION=${VERSION:-} PLATFORMS=${PLATFORMS:-$all_platforms} SOURCE=${SOURCE:-https://github.com/helm-remediator/helm-remediator}
REGISTRY=${REGISTRY:-} SOURCE=${SOURCE%/}
dist=${DIST:-dist}
repository=$REGISTRY/helm-remediator
tools=.tools/release/bin

die() {
  echo "$*" >&2
  exit 1
}

# check_settings also keeps out every character that would mean something to sed, YAML or the linker below.
check_settings() {
  local number='(0|[1-9][0-9]*)' word='[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*' platform platforms
  local label="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
  [[ $VERSION =~ ^$number\.$number\.$number(-$label(\.$label)*)?$ && ${#VERSION} -le 128 ]] ||
    die "VERSION is \"$VERSION\": give a semantic version with no leading v and no +, as in 1.2.3 or 1.2.3-rc.1."
  # Container runtimes take a first part with no dot and no port for a user of their default registry.
  [[ $REGISTRY =~ ^($word|\[[0-9a-f:]+\])(:[0-9]+)?(/$word)*$ && ${REGISTRY%%/*} =~ [.:]|^localhost$ ]] ||
    die "REGISTRY is \"$REGISTRY\": give a host with an optional port and path, in lower case and with no scheme, as in registry.example/team."
  [[ $SOURCE =~ ^https://[A-Za-z0-9.:-]+(/[A-Za-z0-9._~%+-]+)*$ ]] || die "SOURCE must be the repository's https URL, with no credentials."
  IFS=', ' read -ra platforms <<<"$PLATFORMS"
  for platform in "${platforms[@]}"; do
    [[ ,$all_platforms, == *,"$platform",* ]] || die "PLATFORMS has \"$platform\": choose from $all_platforms."
  done
  [[ $PLATFORMS == *linux/* ]] || die "PLATFORMS is \"$PLATFORMS\": the image needs linux/amd64 or linux/arm64."
}

write_chart() {
  cp -r config/chart "$work/chart"
  printf 'home: "%s"\nsources: ["%s"]\n' "$SOURCE" "$SOURCE" >>"$work/chart/Chart.yaml"
  # Only one line is changed, because users read the comments and the layout with `helm show values`.
  sed -i "/^image:/,/^[a-z]/ s|^  repository: .*|  repository: \"$repository\"|" "$work/chart/values.yaml"
  grep -qF "\"$repository\"" "$work/chart/values.yaml" || die "The chart's values need image.repository, on a line of its own."
  $tools/helm package "$work/chart" --version "$VERSION" --app-version "$VERSION" --destination "$out"
}

write_manifest() {
  cp -r config "$work/config"
  # The legacy order puts the namespace and the CRD first, so that one `kubectl apply` is enough.
  cat >"$work/kustomization.yaml" <<EOF
resources: [config/default]
images: [{name: helm-remediator, newName: "$repository", newTag: "$VERSION"}]
sortOptions: {order: legacy}
EOF
  $tools/kustomize build "$work" --output "$out/install.yaml"
}

write_archives() {
  # Outside Git there is no commit, so the files are dated 1980, the earliest year that a zip file can hold.
  local seconds
  seconds=$(git log -1 --format=%ct 2>/dev/null || echo 315532800)
  TZ=UTC COMMIT_SECONDS=$seconds COMMIT_TIME=$(date -u -d "@$seconds" +%FT%TZ) $tools/goreleaser release --snapshot --clean --timeout 2h
  cp bin/goreleaser/helm-remediator_"$VERSION"_* "$out"
  cp bin/goreleaser/krew/helm-remediator.yaml "$out/krew.yaml"
}

write_image() {
  local arch arches=()
  for arch in amd64 arm64; do [[ $PLATFORMS != *linux/$arch* ]] || arches+=("$arch"); done
  e2e/cluster/tools.sh "${arches[@]/#/image-}"
  bin/release-image write -name "$repository:$VERSION" -layout "$out/image" -source "$SOURCE" -each "$work" bin/goreleaser/*_linux_*/helm-remediator*
  # syft reads the finished image, so that the SBOM lists what a user's scanner would find.
  for arch in "${arches[@]}"; do
    SYFT_CHECK_FOR_APP_UPDATE=false $tools/syft scan "oci-dir:$work/$arch" --source-name "$repository" --source-version "$VERSION" \
      --output "spdx-json=$out/helm-remediator_${VERSION}_linux_$arch.spdx.json"
  done
}

# build replaces dist only once everything is written, so that half a release is never there to publish.
build() {
  [[ ! -e $dist || -f $dist/image/oci-layout || -d $dist && -z $(ls -A "$dist") ]] || die "$dist holds something other than a release: move it away."
  e2e/cluster/tools.sh release
  mkdir -p "$(dirname "$dist")"
  work=$(mktemp -d "${dist%/}.partialXXXXXX")
  trap 'rm -rf "$work"' EXIT
  out=$work/out
  mkdir "$out"
  write_chart
  write_manifest
  write_archives
  write_image
  (cd "$out" && sha256sum helm-remediator* install.yaml krew.yaml >checksums.txt)
  rm -rf "$dist"
  mv "$out" "$dist"
  echo "Wrote helm-remediator $VERSION to $dist"
}

# publish pushes the image before the chart, so that no chart names an image that is missing.
publish() {
  local plain_http=false
  [[ ! ${REGISTRY%%/*} =~ ^(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?$ ]] || plain_http=true
  e2e/cluster/tools.sh release
  bin/release-image push -name "$repository:$VERSION" -layout "$dist/image"
  $tools/helm push "$dist/helm-remediator-$VERSION.tgz" "oci://$REGISTRY/charts" --plain-http=$plain_http
}

[[ $* == build || $* == publish ]] || die "Usage: release.sh build|publish"
check_settings
"$1"
