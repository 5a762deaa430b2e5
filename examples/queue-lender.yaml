# For queues.yaml: a job within its queue's quota. Its namespace needs the label example.com/team=speech.
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: transcribe
  labels:
    scheduling.muster.dev/queue: speech
spec:
  schedulingPolicy:
    gang:
      minCount: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: transcribe
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: transcribe
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits:
            nvidia.com/gpu: 8
