# A leader and four workers that start together. The workers share a zone, and as few racks as they can.
apiVersion: scheduling.muster.dev/v1alpha1
kind: Workload
metadata:
  name: pretrain
spec:
  schedulingPolicy:
    gang:
      minGroupCount: 2
  podGroupTemplates:
  - name: leader
    schedulingPolicy:
      gang:
        minCount: 1
  - name: workers
    schedulingPolicy:
      gang:
        minCount: 4
    schedulingConstraints:
      topology:
      - key: topology.kubernetes.io/zone
      - key: example.com/rack
        mode: Preferred
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain-leader
spec:
  completions: 1
  parallelism: 1
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: pretrain-leader
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          requests:
            cpu: "2"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain-workers
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: pretrain-workers
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits:
            nvidia.com/gpu: 8
