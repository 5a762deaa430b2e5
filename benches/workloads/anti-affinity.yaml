cases:
- name: anti-affinity
  about: 2,000 pods that share no host, on 5,000 nodes that run 1,000 more of them
  params:
    pod: {app: web, antiAffinity: kubernetes.io/hostname}
  targets: {kubeSchedulerRate: 6}

ops:
- {op: createNodes, count: 5000}
- {op: createPods, name: running, count: 1000, running: true, pod: $pod}
- {op: createPods, name: pod, count: 2000, pod: $pod}
- op: startScheduler
- {op: wait, until: bound}
