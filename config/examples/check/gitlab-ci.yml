# Add this to .gitlab-ci.yml, and set two CI/CD variables: KUBECONFIG, of the type File, for the account in rbac.yaml,
# and COMMENT_TOKEN, a project access token with the scope api. docs/check-ci.md explains the rest.
helm-remediator:
  image: alpine:3.22
  timeout: 15m
  # An older run must not overwrite the comment of a newer one.
  interruptible: true
  variables:
    REMEDIATOR_DOWNLOADS: https://git.example.com/platform/helm-remediator/releases/download
    REMEDIATOR_VERSION: 0.1.0
    # Copy this from the release's checksums.txt, from the line of the archive for linux_amd64.
    REMEDIATOR_SHA256: replace-me
    # The job finds its comment by this text. If you check several clusters, give each job its own.
    COMMENT_MARK: <!-- helm-remediator -->
    # The merge needs the history, which also holds the revision that is deployed.
    GIT_DEPTH: "0"
  rules:
    # The target is the branch that the cluster follows.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_TARGET_BRANCH_NAME == $CI_DEFAULT_BRANCH
  before_script:
    - apk add --no-cache curl git jq
  script:
    - |
      if [ "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID" != "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        echo "A merge request from a fork is not checked, because its charts could read the cluster's Secrets."
        exit 1
      fi
    # GitLab checks out the source branch, which may lack what the target has got since.
    - git fetch origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - git -c user.name=check -c user.email=check@example.com merge --no-edit FETCH_HEAD
    # A new file in the checkout would count as a part of the commit.
    - cd "$(mktemp -d)"
    - |
      curl --fail --silent --show-error --location --output helm-remediator.tar.gz \
        "$REMEDIATOR_DOWNLOADS/v$REMEDIATOR_VERSION/helm-remediator_${REMEDIATOR_VERSION}_linux_amd64.tar.gz"
      echo "$REMEDIATOR_SHA256  helm-remediator.tar.gz" | sha256sum -c -
      tar -xzf helm-remediator.tar.gz helm-remediator
    - |
      code=0
      ./helm-remediator check --checkout "$CI_PROJECT_DIR" --fail-on-outage -o markdown >report.md || code=$?
      [ -s report.md ] || echo "helm-remediator could not check this change. The job's log says why." >report.md
      cat report.md
    - |
      jq -Rs '{body: "\(env.COMMENT_MARK)\n\(.)\nThis is about commit \(env.CI_COMMIT_SHA)."}' report.md >comment.json
      api() {
        curl --fail --silent --show-error --output answer.json --header "PRIVATE-TOKEN: $COMMENT_TOKEN" \
          --header "Content-Type: application/json" "$@"
      }
      api "$CI_API_V4_URL/user"
      me=$(jq .id answer.json)
      notes="$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      page=1
      while :; do
        api "$notes?sort=asc&per_page=100&page=$page"
        id=$(jq --argjson me "$me" 'first(.[] | select(.author.id == $me and (.body | startswith(env.COMMENT_MARK))) | .id)' answer.json)
        if [ -n "$id" ] || [ "$(jq length answer.json)" = 0 ]; then break; fi
        page=$((page + 1))
      done
      if [ -n "$id" ]; then
        api --request PUT --data-binary @comment.json "$notes/$id"
      elif [ "$code" != 0 ]; then
        api --data-binary @comment.json "$notes"
      fi
    # A change that can be repaired gets a warning. It needs a code of its own, because curl can fail with 3 too.
    - if [ "$code" = 3 ]; then exit 113; fi
    - exit "$code"
  allow_failure:
    exit_codes: [113]
