# Apply this too if NodeGroups name objects of Cluster API in this cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
labels:
- pairs:
    app.kubernetes.io/name: muster
