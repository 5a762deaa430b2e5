apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the cluster's own network reaches a kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
resolvConf: ""
systemReserved: {memory: 256Mi}
# A heartbeat every 2 s, and a new device in the node's status as soon.
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
# The cgroups, disks and kernel are the host's.
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins
