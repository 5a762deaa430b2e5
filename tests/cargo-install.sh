#!/usr/bin/env bash
# Installs the last commit from a git URL and from `cargo package`'s output, and uses each binary
# outside the checkout. It shares the checkout's debug build of the dependencies, to take minutes less.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

git clone --quiet "$checkout" "$scratch/clone"
(cd "$scratch/clone" && cargo package --quiet --locked --no-verify --target-dir "$scratch/package")
mkdir "$scratch/crate"
tar -xzf "$scratch"/package/package/muster-*.crate -C "$scratch/crate" --strip-components=1

install() {
  local name=$1
  shift
  cargo install --quiet --locked --debug --target-dir "$checkout/target" --root "$scratch/$name" "$@"
}
install from-git --git "file://$scratch/clone"
install from-package --path "$scratch/crate"
cat examples/node-group.yaml <(echo ---) examples/workload.yaml >"$scratch/job.yaml"
rm -rf "$scratch/clone" "$scratch/crate"

try() (
  cd "$scratch/$1"
  bin/muster crds --out crds
  diff -r crds "$checkout/crds"
  bin/muster simulate -f ../job.yaml | grep -F 'Pods: 4 placed'
  bin/muster demo >demo.log 2>&1 || {
    cat demo.log
    exit 1
  }
  echo "ok: $1"
)
# The demo mostly waits, so the two take the time of one.
try from-git &
first=$!
try from-package &
second=$!
failed=0
wait "$first" || failed=1
wait "$second" || failed=1
exit "$failed"
