# Cluster Autoscaler may have brought the ProvisioningRequest CRD, and a manifest would overwrite it.
# So Muster creates it if there is none, and keeps only its own up to date.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-crd
rules:
# A server-side apply names what it creates, so even `create` can be limited to one name.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [provisioningrequests.autoscaling.x-k8s.io]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-crd
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-crd
subjects:
- kind: ServiceAccount
  name: muster
  namespace: muster-system
---
# What RBAC cannot say about that right.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-crd
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [apiextensions.k8s.io]
      apiVersions: ["*"]
      resources: [customresourcedefinitions]
      resourceNames: [provisioningrequests.autoscaling.x-k8s.io]
      operations: [CREATE, UPDATE]
  matchConditions:
  # In whichever namespace it is installed.
  - name: is-muster
    expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:muster$')
  validations:
  - expression: >-
      oldObject == null || oldObject.spec.versions.all(version,
      version.?schema.?openAPIV3Schema.?title.orValue('') == 'ProvisioningRequest, as defined by Muster')
    message: Muster may not change a ProvisioningRequest CRD that another program brought
  - expression: object.spec.conversion.strategy == 'None' && !has(object.metadata.ownerReferences)
    message: Muster may not give the ProvisioningRequest CRD a conversion webhook or an owner
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-crd
spec:
  policyName: muster-crd
  validationActions: [Deny]
