# Set the secret KUBECONFIG to a kubeconfig for the account in rbac.yaml.
name: helm-remediator
on: pull_request
permissions:
  contents: read
  pull-requests: write
env:
  REMEDIATOR_REPOSITORY: https://git.example.com/platform/helm-remediator.git
  REMEDIATOR_REF: main
  RELEASES: apps/prod
jobs:
  check:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
      - run: |
          git clone --depth 1 --branch "$REMEDIATOR_REF" "$REMEDIATOR_REPOSITORY" "$RUNNER_TEMP/helm-remediator"
          go install -C "$RUNNER_TEMP/helm-remediator" .
      - env:
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          printenv KUBECONFIG_TEXT >"$RUNNER_TEMP/kubeconfig"
          code=0
          helm-remediator check --kubeconfig "$RUNNER_TEMP/kubeconfig" -f "$RELEASES" -o markdown >check.md || code=$?
          cat check.md >>"$GITHUB_STEP_SUMMARY"
          if [ "$code" != 0 ] && [ -s check.md ]; then
            gh pr comment "$PULL_REQUEST" --body-file check.md
          fi
          # A change that can be repaired passes, with its comment.
          [ "$code" = 0 ] || [ "$code" = 3 ]
