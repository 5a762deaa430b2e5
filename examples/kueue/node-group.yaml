# The nodes of the flavor `h100`. The simulated provider makes Node objects with no machine behind
# them, so use it only on a cluster for trials.
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata:
  name: h100
spec:
  maxSize: 4
  template:
    labels:
      example.com/gpu: h100 # Every one of the ResourceFlavor's nodeLabels
    allocatable:
      cpu: "96"
      memory: 1Ti
      pods: "110"
      nvidia.com/gpu: "8"
  provider:
    simulated: {}
