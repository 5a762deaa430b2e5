# A pod without a group is a gang of one.
apiVersion: v1
kind: Pod
metadata:
  name: lone
spec:
  schedulerName: muster
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
    resources:
      requests:
        cpu: 100m
        memory: 16Mi
