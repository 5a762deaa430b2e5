#!/usr/bin/env bash
# Installs the last commit from a git URL, checks that `cargo package` has every file that this read,
# and uses the binary outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" clone
(cd clone && cargo package --quiet --locked --no-verify --target-dir "$scratch/target")

# It shares the checkout's debug build of the dependencies, but not the place of the binary, which
# tests may be running.
CARGO_BUILD_BUILD_DIR=$checkout/target \
  cargo install --quiet --locked --debug --target-dir target --root . --git "file://$scratch/clone"

tar -tzf target/package/muster-*.crate | cut -d/ -f2- >packaged
read -ra inputs < <(cut -d: -f2- target/debug/muster.d)
root=$(printf '%s\n' "${inputs[@]}" | sed -n 's|/src/main.rs$||p')
if realpath --relative-to="$root" "${inputs[@]}" | grep -vxFf packaged; then
  echo "error: the build reads these files, which the package lacks" >&2
  exit 1
fi
rm -rf clone

bin/muster crds --out crds
diff -r crds "$checkout/crds"
cat "$checkout/examples/node-group.yaml" <(echo ---) "$checkout/examples/workload.yaml" >job.yaml
bin/muster simulate -f job.yaml | grep -F 'Pods: 4 placed'
bin/muster demo >demo.log 2>&1 || {
  cat demo.log
  exit 1
}
