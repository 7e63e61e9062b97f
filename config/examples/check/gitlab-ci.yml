# Set two CI/CD variables: KUBECONFIG, of the type File, for the account in rbac.yaml,
# and COMMENT_TOKEN, a project access token with the scope api.
helm-remediator:
  image: golang:1.26
  variables:
    REMEDIATOR_REPOSITORY: https://git.example.com/platform/helm-remediator.git
    REMEDIATOR_REF: main
    RELEASES: apps/prod
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  script:
    - git clone --depth 1 --branch "$REMEDIATOR_REF" "$REMEDIATOR_REPOSITORY" /tmp/helm-remediator
    - go install -C /tmp/helm-remediator .
    - |
      code=0
      helm-remediator check -f "$RELEASES" -o markdown >check.md || code=$?
      cat check.md
      if [ "$code" != 0 ] && [ -s check.md ]; then
        curl --fail --silent --show-error --output /dev/null --header "PRIVATE-TOKEN: $COMMENT_TOKEN" --data-urlencode body@check.md \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      fi
      exit "$code"
  # A change that can be repaired gets a warning.
  allow_failure:
    exit_codes: [3]
