#!/bin/sh
# The nodes' OCI runtime. The cgroups are the host's, so it leaves them alone.
exec crun --cgroup-manager=disabled "$@"
