# Kueue suspends this Job until it has quota and its nodes. Muster then starts its pods together.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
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
