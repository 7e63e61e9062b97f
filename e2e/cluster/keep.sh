#!/bin/bash
# Runs one of a node's programs, and starts it again if it ends, as systemd does on a real node.
# Without that, one crash of the kubelet would time out every later test.
#
#   keep.sh NAME COMMAND [ARG...]      logs to $CLUSTER_DIR/log/NAME, and notes each end in $CLUSTER_DIR/log/restarts
set -u

log=$CLUSTER_DIR/log/$1
while true; do
  seen=$(stat -c %s "$log" 2>/dev/null)
  "${@:2}" &>>"$log"
  status=$?
  {
    echo "$(date +%T) $1 ended with status $status, and is started again:"
    # A Go program names the cause first, and then prints every goroutine.
    tail -c "+$((${seen:-0} + 1))" "$log" | grep -aE -m1 -A12 '^(panic|fatal error): ' || tail -n 5 "$log"
  } 2>&1 | cut -c-300 | tee -a "$CLUSTER_DIR/log/restarts" >&2
  sleep 1
done
