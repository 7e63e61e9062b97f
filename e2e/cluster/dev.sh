#!/bin/bash
# A test cluster that stays up between runs. CLUSTER names it (default: dev).
#
#   dev.sh enter [COMMAND...]      runs COMMAND or a shell in it, and starts it if need be
#   dev.sh down                    ends it
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
state=${here%/e2e/cluster}/.tools/clusters/${CLUSTER:-dev}
mkdir -p "$state"

# run.sh holds the lock for as long as it lives, so a stale pid is never used.
running() { ! flock -n "$state/alive" true; }

up() {
  echo "Starting cluster ${CLUSTER:-dev}" >&2
  rm -f "$state/dir"
  exec 8>"$state/alive"
  flock 8
  setsid "$here/run.sh" sh -c 'echo "$CLUSTER_DIR" >"$0"; exec sleep infinity' "$state/dir" \
    </dev/null &>"$state/log" 9>&- &
  echo $! >"$state/pid"
  exec 8>&-
  until [[ -s $state/dir ]]; do
    running || { cat "$state/log" >&2 && exit 1; }
    sleep 0.2
  done
}

case ${1:-} in
enter)
  shift
  (($#)) || set -- bash
  { flock 9 && { running || up; }; } 9>"$state/starting"
  CLUSTER_DIR=$(<"$state/dir")
  source "$here/env.sh"
  ns=/proc/$(<"$CLUSTER_DIR/holder.pid")/ns
  exec nsenter --net="$ns/net" --mount="$ns/mnt" --uts="$ns/uts" --pid="$ns/pid_for_children" env -C "$PWD" "$@"
  ;;
down)
  ! running || kill "$(<"$state/pid")"
  flock "$state/alive" rm -r "$state"
  ;;
*)
  echo "Usage: dev.sh enter [COMMAND...] | down" >&2
  exit 2
  ;;
esac
