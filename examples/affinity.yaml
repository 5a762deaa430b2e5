# Four shards that start together, each on a node of its own and evenly over at least two zones,
# and a router that runs beside one of them.
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: shards
spec:
  schedulingPolicy:
    gang:
      minCount: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shards
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        app: shard
        scheduling.muster.dev/pod-group: shards
    spec:
      schedulerName: muster
      restartPolicy: Never
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app: shard
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        minDomains: 2
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels:
            app: shard
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
---
apiVersion: v1
kind: Pod
metadata:
  name: router
spec:
  schedulerName: muster
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            app: shard
  containers:
  - name: main
    image: registry.k8s.io/pause:3.10
