# A MachineDeployment of Cluster API in this cluster. Muster needs manifests/cluster-api for it.
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata:
  name: gpu-machines
spec:
  maxSize: 16
  # Optional if the MachineDeployment's annotations or its machine template give the capacity.
  template:
    allocatable:
      cpu: "96"
      memory: 1Ti
      pods: "110"
      nvidia.com/gpu: "8"
  provider:
    clusterApi:
      kind: MachineDeployment
      namespace: default
      name: gpu-workers
