#!/bin/bash
# The kubelet's losetup. The kubelet puts a loop device of its own on each raw block volume, which would
# outlive a killed node. Here that device lasts only as long as a process on the node holds it open.
set -euo pipefail
PATH=${PATH#*:} # node.sh puts this script first
holders=/run/loop-holders

case ${1:-} in
-f)
  mkdir -p $holders
  device=$(losetup --show "$@")
  exec 3<"$device"
  losetup -d "$device" # put off until the last close
  sleep infinity &>/dev/null &
  echo $! >"$holders/${device##*/}"
  ;;
-d)
  kill "$(<"$holders/${2##*/}")"
  rm "$holders/${2##*/}"
  ;;
*) exec losetup "$@" ;;
esac
