#!/usr/bin/env bash
# Writes muster.tar, from the Dockerfile, and busybox.tar: images.sh TARGET_FOLDER OUTPUT_FOLDER
# Nothing is pulled. The Dockerfile's two base images get stand-ins, made of this machine's own files.
set -euo pipefail
target=$1 output=$2
mkdir -p "$output"
scratch=$(mktemp -d)
conda=$MUSTER_REAL_NODES/tools/conda
export CONTAINERS_HELPER_BINARY_DIR=$conda/lib/podman BUILDAH_ISOLATION=chroot
export CONTAINERS_REGISTRIES_CONF=$conda/etc/containers/registries.conf
policy=(--signature-policy "$conda/etc/containers/policy.json")

builder() { buildah --root "$scratch/storage" --runroot "$scratch/run" --storage-driver vfs "$@"; }

# image FOLDER NAME [OPTION OF buildah config...]
image() {
  local container
  container=$(builder from "${policy[@]}" scratch)
  builder add --quiet "$container" "$1" /
  builder config --env PATH=/usr/bin:/bin "${@:3}" "$container"
  builder commit "${policy[@]}" --quiet --rm "$container" "$2"
}

# It runs the scenarios' scripts, and serves as the pause image.
mkdir -p "$scratch/busybox/bin"
install -d -m 1777 "$scratch/busybox/tmp"
cp "$(command -v busybox)" "$scratch/busybox/bin"
chroot "$scratch/busybox" /bin/busybox --install -s /bin
image "$scratch/busybox" "docker-archive:$output/busybox.tar:localhost/busybox:local" \
  --cmd '["sh", "-c", "trap exit TERM; sleep 86400 & wait"]'

# Like the real base image, it has the C libraries and no shell.
mkdir "$scratch/base"
ldd "$target/debug/muster" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory "$scratch/base"
image "$scratch/base" localhost/base

# The build image is a frame for this machine's toolchain, crates and compiled code. Writes to the last
# two go to overlays. Cargo finds all fresh only with the settings and features that the tests had.
toolchain=$(rustc --print sysroot) crates=${CARGO_HOME:-$HOME/.cargo}
mkdir -p "$scratch/build/tmp"
ln -s usr/bin usr/lib usr/lib64 "$scratch/build"
settings=()
for name in "${!CARGO_@}" "${!RUSTFLAGS@}"; do
  settings+=(--env "$name=${!name}")
done
image "$scratch/build" localhost/build "${settings[@]}" \
  --env "PATH=$toolchain/bin:/usr/bin" --env "CARGO_HOME=$crates" --env "CARGO_TARGET_DIR=$target"
builder build "${policy[@]}" --pull=never --network host \
  --ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$(ulimit -Hu)" \
  --volume /usr:/usr:O --volume /etc/alternatives:/etc/alternatives:ro --volume "$toolchain:$toolchain:ro" \
  --volume "$crates:$crates:O" --volume "$target:$target:O" \
  --build-arg BUILD_IMAGE=localhost/build --build-arg BASE_IMAGE=localhost/base \
  --build-arg "BUILD_FLAGS=--offline --test e2e" --build-arg "BUILD_OUTPUT=$target/debug" \
  --tag "docker-archive:$output/muster.tar:docker.io/library/muster:dev" .
rm -rf "$scratch"
