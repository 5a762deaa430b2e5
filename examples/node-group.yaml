# Up to 32 nodes with 8 GPUs each. The simulated provider makes Node objects with no machine behind
# them, so use it only on a cluster for trials.
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata:
  name: h100
spec:
  minSize: 0
  maxSize: 32
  provisionTimeoutSeconds: 900
  scaleDownAfterSeconds: 600
  template:
    allocatable:
      cpu: "96"
      memory: 1Ti
      pods: "110"
      nvidia.com/gpu: "8"
  provider:
    simulated:
      bootSeconds: 2
      stock: 24 # It accepts an order for more, and never delivers the rest
