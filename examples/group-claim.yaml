# Two workers that share one device, from the class and the template in devices.yaml.
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: serve
spec:
  schedulingPolicy:
    gang:
      minCount: 2
  resourceClaims:
  - name: gpu # Muster creates the ResourceClaim serve-gpu
    resourceClaimTemplateName: large-gpu
---
apiVersion: batch/v1
kind: Job
metadata:
  name: serve
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: serve
    spec:
      schedulerName: muster
      restartPolicy: Never
      resourceClaims:
      - name: gpu
        resourceClaimName: serve-gpu
      containers:
      - name: worker
        image: registry.k8s.io/pause:3.10
        resources:
          claims:
          - name: gpu
