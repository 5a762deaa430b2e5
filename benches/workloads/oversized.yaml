# These pods go first, so a scheduler that is slow to refuse them may never reach the others.
cases:
- name: oversized-5-on-100
  about: 10,000 pods beside 100 running ones, while 5 oversized pods a second arrive
  params: {perSecond: 5, running: 100}
  targets: {bareRate: 0.9}
  limitSeconds: 20
- name: oversized-100-on-100
  about: The same, at 100 a second
  params: {perSecond: 100, running: 100}
  targets: {bareRate: 0.9}
  limitSeconds: 20
- name: oversized-5-on-20000
  about: 10,000 pods beside 20,000 running ones, while 5 oversized pods a second arrive
  params: {perSecond: 5, running: 20000}
  targets: {bareRate: 0.9}
  limitSeconds: 20
- name: oversized-100-on-20000
  about: The same, at 100 a second
  params: {perSecond: 100, running: 20000}
  targets: {bareRate: 0.9}
  limitSeconds: 20

ops:
- {op: createNodes, count: 5000}
- {op: createPods, name: running, count: $running, running: true}
- {op: createPods, name: pod, count: 10000}
- op: startScheduler
- {op: churn, perSecond: $perSecond, pod: {millicpus: 9000, priority: 10}, expect: unschedulable}
- {op: wait, until: bound}
