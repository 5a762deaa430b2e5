# Two teams share 32 GPUs. Each is guaranteed 16, and borrows the other's while they are idle.
# Work joins a queue by the label scheduling.muster.dev/queue on its pods, its PodGroup or its namespace.
apiVersion: scheduling.muster.dev/v1alpha1
kind: Queue
metadata:
  name: research
spec:
  namespaceSelector: {}
  quota:
    nvidia.com/gpu: 32
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  # {} lets every namespace use the queue.
  namespaceSelector: {}
  parent: research
  quota:
    nvidia.com/gpu: 16
  # Twice the share of its sibling in what no quota claims.
  weight: 2
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: Queue
metadata:
  name: speech
spec:
  namespaceSelector:
    matchLabels:
      example.com/team: speech
  parent: research
  quota:
    nvidia.com/gpu: 16
  limit:
    nvidia.com/gpu: 24
  # Of those, at most 8 on one model.
  pools:
  - name: h100
    nodeSelector:
      example.com/gpu: h100
    limit:
      nvidia.com/gpu: 8
