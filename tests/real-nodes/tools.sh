#!/usr/bin/env bash
# Puts the programs that a node and an image build need in a folder, unless they are there.
set -euo pipefail
tools=$1
debian=(busybox-static containerd)
conda=(buildah cni-plugins coredns crun netavark)

wanted="${debian[*]} ${conda[*]}"
[[ -f $tools/complete && $(<"$tools/complete") == "$wanted" ]] && exit
echo "Installing $wanted in $tools"
rm -rf "$tools"
mkdir -p "$tools/apt/lists/partial"

micromamba create --yes --quiet --prefix "$tools/conda" --override-channels --channel conda-forge "${conda[@]}"

# The packages are only unpacked, since installing containerd would start its service.
cd "$tools/apt"
apt=(apt-get -qq -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" download "${debian[@]}"
for package in *.deb; do
  dpkg-deb --extract "$package" "$tools/debian"
done
rm -rf "$tools/apt"
echo "$wanted" >"$tools/complete"
