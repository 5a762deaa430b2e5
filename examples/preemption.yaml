# An urgent job of two workers in one rack. It evicts work of lower priority, if that makes room for both.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: hotfix
spec:
  schedulingPolicy:
    gang:
      minCount: 2
  schedulingConstraints:
    topology:
    - key: example.com/rack
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hotfix
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: hotfix
    spec:
      schedulerName: muster
      priorityClassName: urgent
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits:
            nvidia.com/gpu: 8
