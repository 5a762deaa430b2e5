cases:
- name: spread-hosts
  about: 4,000 pods spread over hosts, on 5,000 nodes of which 1,000 are tainted
  targets: {kubeSchedulerRate: 6}

ops:
- {op: createNodes, count: 4000}
- {op: createNodes, count: 1000, tainted: true}
- op: createPods
  name: pod
  count: 4000
  pod: {app: web, spread: {key: kubernetes.io/hostname, maxSkew: 1}}
- op: startScheduler
- {op: wait, until: bound}
