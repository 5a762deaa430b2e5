apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- own-marks.yaml
labels:
- pairs:
    app.kubernetes.io/name: muster
