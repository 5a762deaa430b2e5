# Under these names, 0.1.0 let Muster create and delete nodes. `kubectl apply` deletes nothing, so
# they are here to be emptied. simulated/ grants that right to those who want it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-simulated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-simulated
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-simulated
