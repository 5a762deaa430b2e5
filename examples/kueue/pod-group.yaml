# Two plain pods that Kueue admits as one workload, and Muster starts as one gang.
apiVersion: v1
kind: Pod
metadata:
  name: tune-driver
  labels:
    kueue.x-k8s.io/queue-name: training
    kueue.x-k8s.io/pod-group-name: tune
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    scheduling.muster.dev/gang: "true"
spec:
  schedulerName: muster
  restartPolicy: Never
  containers:
  - name: driver
    image: registry.k8s.io/pause:3.10
    resources:
      limits:
        nvidia.com/gpu: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: tune-worker
  labels:
    kueue.x-k8s.io/queue-name: training
    kueue.x-k8s.io/pod-group-name: tune
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    scheduling.muster.dev/gang: "true"
spec:
  schedulerName: muster
  restartPolicy: Never
  containers:
  - name: worker
    image: registry.k8s.io/pause:3.10
    resources:
      limits:
        nvidia.com/gpu: 8
