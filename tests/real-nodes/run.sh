#!/usr/bin/env bash
# Runs the tests in tests/e2e/real_nodes, or those whose names start with an argument. docs/testing.md
# describes the cluster.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $EUID != 0 ]]; then
  echo "error: real kubelets need root, to make namespaces and mounts. 'cargo test' needs none." >&2
  exit 1
fi
for tool in apt-get cargo ip micromamba nsenter setpriv unshare; do
  command -v "$tool" >/dev/null || {
    echo "error: $tool is not installed" >&2
    exit 1
  }
done

target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
export MUSTER_REAL_NODES=$target/real-nodes
tests/real-nodes/tools.sh "$MUSTER_REAL_NODES/tools"

tests=$(cargo build --locked --bin muster --test e2e --message-format json-render-diagnostics |
  sed -n 's|.*"executable":"\([^"]*/e2e-[^"]*\)".*|\1|p')
# This test fetches Kubernetes, which nothing can do from the cluster's own network.
"$tests" --quiet --exact kind::the_config_suits_the_real_binaries

rm -rf "$MUSTER_REAL_NODES/logs"
mkdir "$MUSTER_REAL_NODES/logs"

# However this shell ends, the kernel then kills unshare, and with it every process and mount of the
# namespaces. In the foreground, unshare would hold back a Ctrl-C.
setpriv --pdeathsig KILL unshare --net --mount --ipc --uts --pid --fork --kill-child --mount-proc \
  tests/real-nodes/isolated.sh "$target" "$tests" "$@" &
wait $!
