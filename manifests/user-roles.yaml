# The first two extend Kubernetes' admin, edit and view roles. None may write a status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [scheduling.muster.dev]
  resources: [podgroups, workloads]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [scheduling.muster.dev]
  resources: [podgroups, podgroups/status, workloads, workloads/status, nodegroups, nodegroups/status, queues, queues/status]
  verbs: [get, list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests, provisioningrequests/status]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [get, list, watch]
---
# A NodeGroup spends money and names a server for Muster to call, so no built-in role gets this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-node-group-admin
rules:
- apiGroups: [scheduling.muster.dev]
  resources: [nodegroups]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Whoever writes a Queue decides what every team gets, so no built-in role gets this either.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-queue-admin
rules:
- apiGroups: [scheduling.muster.dev]
  resources: [queues]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
