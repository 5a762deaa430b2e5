apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-election
  namespace: muster-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-election
  namespace: muster-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: muster-election
subjects:
- kind: ServiceAccount
  name: muster
  namespace: muster-system
