---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: a, labels: {rack: r, kubernetes.io/hostname: a}}
  spec: {taints: [{key: t, effect: NoSchedule}]}
  status: {allocatable: {cpu: 4, memory: 8Gi, pods: 9}}
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata: {name: high}
  value: 10
- apiVersion: v1
  kind: Pod
  metadata: {name: old, labels: {app: x}}
  spec: {nodeName: a, containers: [{name: c, resources: {requests: {cpu: 3}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: new, labels: {app: y}}
  spec:
    schedulerName: muster
    priorityClassName: high
    tolerations: [{operator: Exists}]
    overhead: {cpu: 1m}
    initContainers: [{name: i, restartPolicy: Always, resources: {limits: {memory: 1e9}}}]
    containers: [{name: c, ports: [{hostPort: 80}], resources: {requests: {cpu: 2}}}]
    topologySpreadConstraints:
    - {maxSkew: 1, minDomains: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: n, operator: Gt, values: ["1"]}]}}
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: rack, labelSelector: {matchLabels: {app: x}}}
