apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Some clusters admit a system priority class only in a namespace whose quota names it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: critical-pods
  namespace: muster-system
spec:
  hard:
    pods: "10"
  scopeSelector:
    matchExpressions:
    - scopeName: PriorityClass
      operator: In
      values: [system-cluster-critical]
