cases:
- name: steady
  about: Gangs of 8 that arrive at 160 pods a second for 12 s, on 5,000 nodes

ops:
- {op: createNodes, count: 5000}
- op: startScheduler
- {op: createPods, name: pod, count: 1920, gangs: {size: 8}, perSecond: 160}
- {op: wait, until: bound}
