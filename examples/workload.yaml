# A training job of four workers with 8 GPUs each. All four start, or none does.
apiVersion: scheduling.muster.dev/v1alpha1
kind: Workload
metadata:
  name: train
spec:
  podGroupTemplates:
  - name: workers # Muster creates the PodGroup train-workers
    schedulingPolicy:
      gang:
        minCount: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: train-workers
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: worker
        image: registry.k8s.io/pause:3.10
        resources:
          requests:
            cpu: "4"
            memory: 16Gi
          limits:
            nvidia.com/gpu: 8
