# Apply this too if a NodeGroup is simulated. It lets Muster create and delete any node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
labels:
- pairs:
    app.kubernetes.io/name: muster
