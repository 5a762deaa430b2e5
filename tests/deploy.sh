#!/usr/bin/env bash
# Installs Muster as docs/install.md says, in a test cluster whose nodes have the image muster:dev.
set -euo pipefail
export KUBECONFIG=$1
cd "$(dirname "$0")/.."

kubectl apply --kustomize manifests
kubectl --namespace muster-system rollout status deployment/muster --timeout 5m || {
  kubectl --namespace muster-system describe pods
  kubectl --namespace muster-system logs deployment/muster
  exit 1
}
for state in create condition=Established; do
  kubectl wait --for "$state" --timeout 2m crd/provisioningrequests.autoscaling.x-k8s.io
done
