apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crds
- namespace.yaml
- rbac.yaml
- rbac-election.yaml
- rbac-capacity.yaml
- rbac-jobs.yaml
- rbac-revoked.yaml
- request-crd.yaml
- own-marks.yaml
- user-roles.yaml
- flow-schema.yaml
- deployment.yaml
- disruption-budget.yaml
- service.yaml
labels:
- pairs:
    app.kubernetes.io/name: muster
configMapGenerator:
- name: muster
  namespace: muster-system
  files:
  - config.yaml
