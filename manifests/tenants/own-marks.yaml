# Muster knows what it has made or begun by these labels and annotations, and may delete what carries
# them. With this policy nobody else can add or change one. See docs/security.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-marks
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: ["*"]
      resources: [pods, pods/status, podtemplates]
      operations: [CREATE, UPDATE]
    - apiGroups: [autoscaling.x-k8s.io, resource.k8s.io, scheduling.muster.dev]
      apiVersions: ["*"]
      resources: [provisioningrequests, resourceclaims, podgroups]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: not-muster
    expression: request.userInfo.username != 'system:serviceaccount:muster-system:muster'
  validations:
  - expression: >-
      ['start', 'request', 'allocated-by', 'derived-from'].map(name, 'scheduling.muster.dev/' + name).all(key,
        !object.metadata.?annotations[?key].hasValue() ||
        (oldObject != null && oldObject.metadata.?annotations[?key] == object.metadata.?annotations[?key]))
    message: only Muster may set its annotations start, request, allocated-by and derived-from
  - expression: >-
      ['scheduling.muster.dev/requested-for'].all(key,
        !object.metadata.?labels[?key].hasValue() ||
        (oldObject != null && oldObject.metadata.?labels[?key] == object.metadata.?labels[?key]))
    message: only Muster may set its label requested-for
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-marks
spec:
  policyName: muster-own-marks
  validationActions: [Deny]
