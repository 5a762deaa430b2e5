#!/usr/bin/env bash
# The first process of the cluster's namespaces: isolated.sh TARGET_FOLDER TEST_BINARY [FILTER...]
set -euo pipefail
target=$1 tests=$2
shift 2
[[ $$ == 1 ]] || {
  echo "error: only tests/real-nodes/run.sh may start this" >&2
  exit 1
}
tools=$MUSTER_REAL_NODES/tools logs=$MUSTER_REAL_NODES/logs

# From here on only the logs reach a disk, and only this network's kernel settings can change.
mount --bind "$logs" "$logs"
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
findmnt --list --noheadings --output TARGET --types noproc,devpts,autofs |
  while read -r folder; do
    [[ $folder == "$logs" || ! -e $folder ]] || mount -o remount,bind,ro "$folder"
  done
mount -o remount,bind,ro /proc/sys
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mkdir /run/tmp
export TMPDIR=/run/tmp
export PATH=$tools/debian/usr/bin:$tools/debian/bin:$PATH:$tools/conda/bin
unset HTTP_PROXY HTTPS_PROXY http_proxy https_proxy

# The API server has the first Service address itself, so no pod needs kube-proxy to reach it.
ip link set lo up
ip address add 10.96.0.1/32 dev lo
ip link add nodes type bridge
ip address add 10.200.0.1/24 dev nodes
ip link set nodes up
echo 1 >/proc/sys/net/ipv4/ip_forward

echo "Building the images"
tests/real-nodes/images.sh "$target" /run/images >"$logs/images.log" 2>&1 || {
  cat "$logs/images.log" >&2
  exit 1
}

# The scenarios mostly wait, so all run at once. This shell stays, to reap orphans.
filters=("${@:-}")
"$tests" --ignored --test-threads 16 "${filters[@]/#/real_nodes::}" || {
  echo "The logs of the cluster and its nodes are in $logs" >&2
  exit 1
}
