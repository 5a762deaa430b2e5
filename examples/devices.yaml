# Two workers with a GPU each, from a DRA driver. Neither is bound until both GPUs have attached.
# A driver normally installs its own DeviceClass.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.example.com
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.example.com'
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-gpu
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.example.com
          selectors:
          - cel:
              expression: device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: tune
spec:
  schedulingPolicy:
    gang:
      minCount: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: tune
    spec:
      schedulerName: muster
      restartPolicy: Never
      resourceClaims:
      - name: gpu
        resourceClaimTemplateName: large-gpu
      containers:
      - name: worker
        image: registry.k8s.io/pause:3.10
        resources:
          claims:
          - name: gpu
