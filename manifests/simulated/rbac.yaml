# The simulated provider plays cloud and kubelet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-simulated-nodes
rules:
- apiGroups: [scheduling.muster.dev]
  resources: [nodegroups]
  verbs: [get]
- apiGroups: [""]
  resources: [nodes]
  verbs: [create, delete]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-simulated-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-simulated-nodes
subjects:
- kind: ServiceAccount
  name: muster
  namespace: muster-system
