# Runs .ci/run for each pull request and each push to main. The release workflow calls it too.
name: ci

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # The tests take their programs from Debian 12's archive.
      image: golang:1.26-bookworm
      # The test cluster makes namespaces, mounts and cgroups.
      options: --privileged --cgroupns=host
      volumes:
        # Loop devices appear while the tests run.
        - /dev:/dev
        # The cluster's overlays and the mover's tests need a disk, which the container's own overlay is not.
        - /var/tmp
        - /tmp
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the released commits.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - name: Let Go and Git read the repository
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install the system's packages
        run: apt-get update && apt-get install --yes --no-install-recommends e2fsprogs openssl procps
      - run: .ci/run
