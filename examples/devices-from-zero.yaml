# A job whose two workers claim 8 GPUs each, and a group of simulated nodes that can grow for it. The
# GPUs must be attached before use: no worker is bound until the driver has reported on all of them.
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata:
  name: fabric
spec:
  maxSize: 4
  template:
    allocatable: {cpu: "96", memory: 1Ti}
    devices:
    - driver: gpu.example.com
      count: 8
      capacity:
        memory: {value: 80Gi}
      bindingConditions: [example.com/attached]
      bindingFailureConditions: [example.com/attach-failed]
  provider:
    simulated: {bootSeconds: 1, deviceSeconds: 4}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: large-gpu
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "gpu.example.com" &&
        device.capacity["gpu.example.com"].memory.isGreaterThan(quantity("40Gi"))
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: eight-large-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: large-gpu, count: 8}
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: Workload
metadata:
  name: distil
spec:
  podGroupTemplates:
  - name: workers
    schedulingPolicy:
      gang:
        minCount: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: distil
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: distil-workers
    spec:
      schedulerName: muster
      restartPolicy: Never
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: eight-large-gpus}
      containers:
      - name: worker
        image: registry.k8s.io/pause:3.10
        resources:
          claims: [{name: gpus}]
