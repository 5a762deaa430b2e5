apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-cluster-api
rules:
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machinedeployments, machinepools]
  verbs: [get]
- apiGroups: [cluster.x-k8s.io]
  resources: [machinedeployments/scale, machinepools/scale]
  verbs: [patch]
- apiGroups: [cluster.x-k8s.io]
  resources: [machines]
  verbs: [get, list, patch, delete]
# The capacity of a machine template, whose kind depends on the cloud.
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-cluster-api
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-cluster-api
subjects:
- kind: ServiceAccount
  name: muster
  namespace: muster-system
