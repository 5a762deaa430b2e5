#!/usr/bin/env bash
# Removes Muster from a cluster, with its taints, finalizers and unused allocations.
# Bound pods keep running, and the nodes that they use stay.
set -euo pipefail

if [[ $# != 1 ]]; then
  echo "usage: $0 KUBECONFIG" >&2
  exit 2
fi
export KUBECONFIG=$1
own=scheduling.muster.dev
timeout=${UNINSTALL_TIMEOUT:-10m}

is_served() { [[ $(kubectl get crd "$1" --ignore-not-found --output=name) ]]; }

# Prints a Go template for each object of a resource.
each() {
  kubectl get "$1" --all-namespaces --output=go-template --template="{{range .items}}$2{{end}}"
}

echo "Deleting the NodeGroups. Muster gives back their open orders first."
if is_served "nodegroups.$own"; then
  kubectl delete "nodegroups.$own" --all --timeout="$timeout"
fi

echo "Stopping Muster."
kubectl --namespace=muster-system delete deployment --selector=app.kubernetes.io/name=muster \
  --cascade=foreground --timeout="$timeout"

echo "Deleting the requests and templates that it made."
kinds=podtemplates
if is_served provisioningrequests.autoscaling.x-k8s.io; then
  kinds+=,provisioningrequests.autoscaling.x-k8s.io
fi
kubectl delete "$kinds" --all-namespaces --selector="$own/requested-for"

echo "Taking its taints and label off the nodes."
for taint in "$own/booked" "$own/removing"; do
  nodes=$(each nodes "{{\$name := .metadata.name}}{{range .spec.taints}}{{if eq .key \"$taint\"}}{{\$name}} {{end}}{{end}}")
  for node in $nodes; do
    kubectl taint node "$node" "$taint-"
  done
done
kubectl label nodes --selector="$own/node-group" "$own/node-group-"

echo "Releasing the devices that it allocated for pods that are not bound."
if [[ $(kubectl api-resources --api-group=resource.k8s.io --output=name) ]]; then
  # Claims come first: a pod that is bound between the two reads then counts as bound.
  claims=$(each resourceclaims "{{if .metadata.annotations}}{{if index .metadata.annotations \"$own/allocated-by\"}}\
{{.metadata.namespace}} {{.metadata.name}} {{.metadata.resourceVersion}}\
{{range .status.reservedFor}} {{.uid}}{{end}}{{\"\\n\"}}{{end}}{{end}}")
  bound=$(each pods '{{if .spec.nodeName}}{{.metadata.uid}} {{end}}')
  while read -r namespace name version users; do
    [[ $name ]] || continue
    for user in $users; do
      [[ $bound == *"$user"* ]] && continue 2
    done
    claim=(resourceclaim "$name" --namespace="$namespace")
    kubectl patch "${claim[@]}" --subresource=status --type=merge --patch="{
      \"metadata\": {\"resourceVersion\": \"$version\"},
      \"status\": {\"allocation\": null, \"reservedFor\": null, \"devices\": null}}"
    kubectl patch "${claim[@]}" --type=strategic --patch="{\"metadata\": {
      \"annotations\": {\"$own/allocated-by\": null},
      \"\$deleteFromPrimitiveList/finalizers\": [\"resource.kubernetes.io/delete-protection\"]}}"
  done <<<"$claims"
fi

echo "Deleting its CRDs, roles and namespace."
for directory in tenants cluster-api .; do
  kubectl delete --kustomize="$(dirname "$0")/$directory" --ignore-not-found --timeout="$timeout"
done
