#!/usr/bin/env bash
# Runs one node until it is killed: node.sh NAME NUMBER FOLDER KUBELET [KUBELET_FLAG...]
# FOLDER becomes its /var/lib. It holds kubelet/kubeconfig, and the images to import in images/.
set -euo pipefail
name=$1 number=$2 folder=$3
address=10.200.0.$number pods=10.244.$number.0/24
here=$(dirname "$(realpath "$0")")

if [[ $$ != 1 ]]; then
  ip netns add "$name"
  ip link add "node$number" master nodes up type veth peer name eth0 netns "$name"
  ip route add "$pods" via "$address"
  exec nsenter --net="/run/netns/$name" unshare --mount --uts --ipc --pid --fork --kill-child "$0" "$@"
fi
shift 3

mount -t proc proc /proc
mount --bind "$folder" /var/lib
for private in /run /var/log /var/lib/containerd; do
  mount --mkdir -t tmpfs tmpfs "$private"
done
mkdir "$TMPDIR" /run/sysctl
# crun refuses to start where it sees both versions of cgroups.
! mountpoint --quiet /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified

mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# The kubelet writes these to the kernel, which is the host's, unless it reads these values.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  echo "${setting#*=}" >"/run/sysctl/${setting##*/}"
  mount --bind "/run/sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

hostname "$name"
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
ip route add default via 10.200.0.1

mkdir /run/cni
ln -s "$MUSTER_REAL_NODES/tools/conda/lib/cni" /run/cni/bin
ln -s "$here/crun.sh" /run/crun.sh
cat >/run/cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}
}]}
JSON

containerd --config "$here/containerd.toml" &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
for archive in /var/lib/images/*.tar; do
  ctr --namespace k8s.io images import --snapshotter native "$archive"
done
"$@" --config "$here/kubelet.yaml" --kubeconfig /var/lib/kubelet/kubeconfig --node-ip "$address" &
wait -n
