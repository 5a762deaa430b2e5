# For queues.yaml: a job that needs two workers, and borrows the GPUs for two more.
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: detect
  labels:
    scheduling.muster.dev/queue: vision
spec:
  schedulingPolicy:
    gang:
      minCount: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: detect
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: detect
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits:
            nvidia.com/gpu: 8
