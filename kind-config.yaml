# The cluster of `just kind-e2e`.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
# What the smoke suite needs of dynamic resource allocation, where Kubernetes has it off by default.
featureGates:
  DRADeviceBindingConditions: true
  DRADeviceTaints: true
  DRAPartitionableDevices: true
  DRAConsumableCapacity: true
  DRAExtendedResource: true
runtimeConfig:
  resource.k8s.io/v1alpha3: "true"
nodes:
- role: control-plane
- role: worker
- role: worker
