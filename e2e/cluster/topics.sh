#!/bin/bash
# Builds or runs the e2e topics: the packages in e2e/ whose TestMain is fixture.Main.
#
#   topics.sh list                          prints their names, one on each line
#   topics.sh build TOPICS RUN              compiles them into bin/e2e/, outside the cluster
#   topics.sh run TOPICS RUN [FLAG...]      runs them one after the other, inside it
#
# TOPICS are separated by spaces or commas; none means all. A topic with no test that RUN matches is left out.
# RUN is a regular expression, or @main for the tests in main-paths.txt, or @rest for all others but those in outside-ci.txt.
set -euo pipefail
cd "$(dirname "$0")/.."

die() {
  echo "$*" >&2
  exit 2
}

all=$(grep -l 'fixture\.Main(' -- */main_test.go | cut -d/ -f1 | xargs)
if [[ ${1:-} == list ]]; then
  exec xargs -n1 <<<"$all"
fi

[[ $# -ge 3 && $1 =~ ^(build|run)$ ]] || die "Usage: topics.sh list | build|run TOPICS RUN [FLAG...]"
action=$1 wanted=${2//,/ } run=$3
shift 3

# listed prints a file's list of tests as a pattern. A name that no test has would shrink make test unnoticed.
listed() {
  local names name
  names=$(grep -vE '^(#|$)' "$1")
  for name in $names; do
    grep -q "^func ${name%%/*}(" -- */*_test.go || die "e2e/$1 names ${name%%/*}, and there is no such test."
  done
  sed -E 's#[^/]+#^&$#g' <<<"$names" | paste -sd'|'
}

skip=
case $run in
@main) run=$(listed main-paths.txt) ;;
@rest) run=. skip="$(listed main-paths.txt)|$(listed outside-ci.txt)" ;;
esac

# may_match reads the source, so that what is left out is not even compiled. It ignores RUN's parts for
# subtests, and says yes if grep cannot read the rest.
may_match() {
  local names status=0
  names=$(sed -nE '/^func TestMain\(/d; s/^func (Test\w*)\(.*/\1/p' "$1"/*_test.go)
  grep -qP -- "$(sed 's#/[^|]*##g' <<<"$run")" <<<"$names" 2>/dev/null || status=$?
  ((status != 1))
}

topics=()
for topic in ${wanted:-$all}; do
  [[ " $all " == *" $topic "* ]] || die "There is no topic $topic. There are: $all."
  if may_match "$topic"; then topics+=("$topic"); fi
done
((${#topics[@]})) || die "No test matches $run in: ${wanted:-$all}."

if [[ $action == build ]]; then
  # Without debug data, as go test links what it runs itself.
  exec go test -tags e2e -c -ldflags='-s -w' -o ../bin/e2e/ "${topics[@]/#/./}"
fi

failed=()
for topic in "${topics[@]}"; do
  SECONDS=0 verdict=ok
  env -C "$topic" "../../bin/e2e/$topic.test" -test.paniconexit0 -test.run "$run" -test.skip "$skip" "$@" || verdict=FAIL failed+=("$topic")
  printf '%-4s\te2e/%s\t%ds\n' $verdict "$topic" $SECONDS
done
if ((${#failed[@]})); then
  echo "Failed topics: ${failed[*]}" >&2
  exit 1
fi
