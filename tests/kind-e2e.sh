#!/usr/bin/env bash
# Builds the image, installs Muster in a throwaway kind cluster and runs the smoke suite there.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in docker kind kubectl; do
  command -v "$tool" >/dev/null || {
    echo "error: $tool is not installed" >&2
    exit 1
  }
done

docker build --tag muster:dev .

# A name and a kubeconfig of its own, so that no other cluster is touched.
cluster=muster-e2e-$$
scratch=$(mktemp -d)
export KUBECONFIG=$scratch/kubeconfig
trap 'kind delete cluster --name "$cluster"; rm -rf "$scratch"' EXIT

kind create cluster --name "$cluster" --config kind-config.yaml --wait 5m
kind load docker-image --name "$cluster" muster:dev
tests/deploy.sh "$KUBECONFIG"
kubectl apply --kustomize manifests/simulated
SMOKE_CLUSTER_WIDE=true tests/smoke.sh "$KUBECONFIG" || {
  kubectl --namespace muster-system logs deployment/muster --all-pods
  exit 1
}
