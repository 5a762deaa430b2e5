cases:
- name: spread-zones
  about: 5,000 pods spread over 3 zones, on 5,000 nodes that run 5,000 others
  targets: {kubeSchedulerRate: 6}

ops:
- op: createNodes
  count: 5000
  labels: {topology.kubernetes.io/zone: {cycle: 3}}
- {op: createPods, name: running, count: 5000, running: true}
- op: createPods
  name: pod
  count: 5000
  pod: {app: web, spread: {key: topology.kubernetes.io/zone, maxSkew: 5}}
- op: startScheduler
- {op: wait, until: bound}
