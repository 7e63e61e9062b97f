# Tests, builds and publishes a release for each tag vVERSION. docs/releasing.md has the repository's settings.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  SOURCE: ${{ github.server_url }}/${{ github.repository }}

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    # The image's rsync comes from the archive of the system that builds it.
    container: golang:1.26-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - name: Let Go read the commit
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: VERSION="${GITHUB_REF_NAME#v}" make release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  # This is a job of its own, so that it can be run again on the same files, and so that the build sees no credentials.
  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Log in to the registry
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv REGISTRY_PASSWORD | docker login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin
      - run: VERSION="${GITHUB_REF_NAME#v}" make publish
      - name: Attach the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mapfile -t files < <(find dist -maxdepth 1 -type f)
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" "${files[@]}"
