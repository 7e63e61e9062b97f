# GoReleaser builds the programs, their archives and the krew manifest. Run it through `make release`, which sets the
# variables that are read here. It publishes nothing.
version: 2
project_name: helm-remediator
dist: bin/goreleaser

# A snapshot needs no Git tag, so anybody can make a release from a clone.
snapshot:
  version_template: "{{ .Env.VERSION }}"

env: [CGO_ENABLED=0]

# Each platform has a build of its own, so that PLATFORMS can leave it out.
builds:
  - &cli
    id: linux-amd64
    targets: [linux_amd64]
    skip: '{{ not (contains .Env.PLATFORMS "linux/amd64") }}'
    flags: [-trimpath]
    mod_timestamp: "{{ .Env.COMMIT_SECONDS }}"
    ldflags: ["-s -w -X github.com/helm-remediator/helm-remediator/internal/cli.version={{ .Version }}"]
  - {<<: *cli, id: linux-arm64, targets: [linux_arm64], skip: &arm64 '{{ not (contains .Env.PLATFORMS "linux/arm64") }}'}
  - {<<: *cli, id: darwin-amd64, targets: [darwin_amd64], skip: '{{ not (contains .Env.PLATFORMS "darwin/amd64") }}'}
  - {<<: *cli, id: darwin-arm64, targets: [darwin_arm64], skip: '{{ not (contains .Env.PLATFORMS "darwin/arm64") }}'}
  - {<<: *cli, id: windows-amd64, targets: [windows_amd64], skip: '{{ not (contains .Env.PLATFORMS "windows/amd64") }}'}
  # The mover goes only into the image.
  - &mover {<<: *cli, id: mover-amd64, main: ./mover, binary: helm-remediator-mover}
  - {<<: *mover, id: mover-arm64, targets: [linux_arm64], skip: *arm64}

archives:
  - ids: [linux-amd64, linux-arm64, darwin-amd64, darwin-arm64, windows-amd64]
    name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    format_overrides: [{goos: windows, formats: [zip]}]
    # Fixed owners, modes and times make every build of a commit give the same archives.
    builds_info: &info {owner: root, group: root, mode: 0755}
    files: [{src: LICENSE, info: {<<: *info, mode: 0644, mtime: "{{ .Env.COMMIT_TIME }}"}}]

krews:
  - homepage: "{{ .Env.SOURCE }}"
    url_template: "{{ .Env.SOURCE }}/releases/download/v{{ .Version }}/{{ .ArtifactName }}"
    short_description: Repair Flux HelmReleases stuck on an immutable field
    description: |
      Shows why a HelmRelease cannot upgrade and the plan that would repair it.
      Approves and aborts the plans of the helm-remediator controller.
    # GoReleaser writes the manifest only if an index is named.
    repository: {owner: kubernetes-sigs, name: krew-index}
    skip_upload: true

# release/release.sh writes the checksums, because they also cover the files that are made after GoReleaser has run.
checksum: {disable: true}
release: {disable: true}
