#!/bin/bash
# Cgroups are the machine's, and outlive containers that were killed with their runtime.
#
#   remove-cgroups.sh NODE_DIR...
shopt -s nullglob
for dir; do
  for task in "$dir"/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
    for cgroup in /sys/fs/cgroup/k8s.i[o] /sys/fs/cgroup/*/k8s.io; do
      rmdir "$cgroup/${task##*/}" 2>/dev/null || true
    done
  done
done
