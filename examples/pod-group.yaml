# A gang needs no Workload: a PodGroup and pods that name it are enough. This one fits any cluster.
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: pair
spec:
  schedulingPolicy:
    gang:
      minCount: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-server
  labels:
    scheduling.muster.dev/pod-group: pair
spec:
  schedulerName: muster
  containers:
  - name: server
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 100m
        memory: 16Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-client
  labels:
    scheduling.muster.dev/pod-group: pair
spec:
  schedulerName: muster
  containers:
  - name: client
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 100m
        memory: 16Mi
