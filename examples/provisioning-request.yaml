# Room for four pods with 8 GPUs each, all or nothing. Once the request is Provisioned, the room is
# held for pods that have these annotations:
#   autoscaling.x-k8s.io/consume-provisioning-request: train
#   autoscaling.x-k8s.io/provisioning-class-name: best-effort-atomic-scale-up.autoscaling.x-k8s.io
apiVersion: v1
kind: PodTemplate
metadata:
  name: train-worker
template:
  spec:
    containers:
    - name: worker
      image: registry.k8s.io/pause:3.10
      resources:
        requests:
          cpu: "4"
          memory: 16Gi
        limits:
          nvidia.com/gpu: 8
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata:
  name: train
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  parameters:
    ValidUntilSeconds: "3600" # Fail if the room is not there within an hour
  podSets:
  - podTemplateRef:
      name: train-worker
    count: 4
