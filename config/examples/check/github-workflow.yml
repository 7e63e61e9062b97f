# Save this as .github/workflows/helm-remediator.yml, and set the secret KUBECONFIG to a kubeconfig for the account
# in rbac.yaml. docs/check-ci.md explains the rest.
name: helm-remediator
on:
  pull_request:
    # This is the branch that the cluster follows.
    branches: [main]
permissions:
  contents: read
  pull-requests: write
# An older run must not overwrite the comment of a newer one.
concurrency:
  group: helm-remediator-${{ github.event.pull_request.number }}
  cancel-in-progress: true
defaults:
  run:
    shell: bash
env:
  REMEDIATOR_DOWNLOADS: https://git.example.com/platform/helm-remediator/releases/download
  REMEDIATOR_VERSION: 0.1.0
  # Copy this from the release's checksums.txt, from the line of the archive for linux_amd64.
  REMEDIATOR_SHA256: replace-me
  # The job finds its comment by this text. If you check several clusters, give each job its own.
  COMMENT_MARK: <!-- helm-remediator -->
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      # For a pull request, this checks out the result of the merge. The history holds the revision that is deployed.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      # No step writes into the checkout, because a new file there would count as a part of the commit.
      - name: Download
        run: |
          cd "$RUNNER_TEMP"
          curl --fail --silent --show-error --location --output helm-remediator.tar.gz \
            "$REMEDIATOR_DOWNLOADS/v$REMEDIATOR_VERSION/helm-remediator_${REMEDIATOR_VERSION}_linux_amd64.tar.gz"
          echo "$REMEDIATOR_SHA256  helm-remediator.tar.gz" | sha256sum -c -
          tar -xzf helm-remediator.tar.gz helm-remediator
      - name: Check
        id: check
        env:
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          : "${KUBECONFIG_TEXT:?the secret KUBECONFIG is not set, or this pull request is from a fork}"
          (umask 077 && printenv KUBECONFIG_TEXT >"$RUNNER_TEMP/kubeconfig")
          code=0
          "$RUNNER_TEMP/helm-remediator" check --checkout . --fail-on-outage -o markdown \
            --kubeconfig "$RUNNER_TEMP/kubeconfig" >"$RUNNER_TEMP/report.md" || code=$?
          echo "code=$code" >>"$GITHUB_OUTPUT"
          # A change that can be repaired passes, with its comment.
          [ "$code" = 0 ] || [ "$code" = 3 ]
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
          CODE: ${{ steps.check.outputs.code }}
        run: |
          cd "$RUNNER_TEMP"
          [ -s report.md ] || echo "helm-remediator could not check this change. The job's log says why." >report.md
          cat report.md >>"$GITHUB_STEP_SUMMARY"
          jq -Rs '{body: "\(env.COMMENT_MARK)\n\(.)\nThis is about commit \(env.COMMIT)."}' report.md >comment.json
          api() {
            curl --fail --silent --show-error --output answer.json --header "Authorization: Bearer $TOKEN" \
              --header "Content-Type: application/json" "$@"
          }
          issues="$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues"
          page=1
          while :; do
            api "$issues/$PULL_REQUEST/comments?per_page=100&page=$page"
            id=$(jq 'first(.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.COMMENT_MARK))) | .id)' answer.json)
            if [ -n "$id" ] || [ "$(jq length answer.json)" != 100 ]; then break; fi
            page=$((page + 1))
          done
          if [ -n "$id" ]; then
            api --request PATCH --data-binary @comment.json "$issues/comments/$id"
          elif [ "$CODE" != 0 ]; then
            api --data-binary @comment.json "$issues/$PULL_REQUEST/comments"
          fi
