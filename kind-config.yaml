# The cluster of `just kind-e2e`. `just real-e2e` takes its gates and APIs from here too.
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
# The image was published with kind 0.31.0.
nodes:
- role: control-plane
  image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
- role: worker
  image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
- role: worker
  image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
