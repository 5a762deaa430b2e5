# The simulated provider plays cloud and kubelet. Where no NodeGroup uses it, leave this out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-simulated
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
  name: muster-simulated
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-simulated
subjects:
- kind: ServiceAccount
  name: muster
  namespace: muster-system
