# An ordinary Job, made a gang by two lines. Muster creates its PodGroup.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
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
