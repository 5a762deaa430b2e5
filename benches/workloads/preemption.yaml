cases:
- name: preemption
  about: 5,000 pods beside 20,000 running ones, while 5 preemptors a second evict 3 each
  targets: {kubeSchedulerRate: 1, bareRate: 0.8}

ops:
- {op: createNodes, count: 5000}
# Four to a node leave 400m free, so a preemptor needs the room of three.
- {op: createPods, name: running, count: 20000, running: true, pod: {millicpus: 900}}
- {op: createPods, name: pod, count: 5000}
- op: startScheduler
- {op: churn, perSecond: 5, pod: {millicpus: 3000, priority: 10}, expect: {victims: 3}}
- {op: wait, until: bound}
