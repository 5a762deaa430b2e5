#!/usr/bin/env bash
# Checks a cluster that has Muster installed, from a namespace that it creates and deletes.
# SMOKE_IMAGE replaces the pause image, and SMOKE_TIMEOUT the limit of each wait.
set -euo pipefail

if [[ $# != 1 || ! -f $1 ]]; then
  echo "usage: $0 KUBECONFIG_FILE" >&2
  exit 2
fi
export KUBECONFIG=$1
image=${SMOKE_IMAGE:-registry.k8s.io/pause:3.10}
timeout=${SMOKE_TIMEOUT:-120s}

namespace=$(kubectl create --filename - --output 'jsonpath={.metadata.name}' \
  <<<'{"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "muster-smoke-"}}')

k() { kubectl --namespace "$namespace" "$@"; }

clean_up() {
  [[ $? == 0 ]] || k get workloads.scheduling.muster.dev,podgroups.scheduling.muster.dev,pods,events --output wide >&2 || true
  kubectl delete namespace "$namespace" --wait=false
}
trap clean_up EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

await() { k wait --timeout "$timeout" "$@" >/dev/null; }

# gang NAME MIN_COUNT: a Workload whose PodGroup is NAME-pods.
gang() {
  k apply --filename - >/dev/null <<YAML
apiVersion: scheduling.muster.dev/v1alpha1
kind: Workload
metadata: {name: $1}
spec:
  podGroupTemplates:
  - {name: pods, schedulingPolicy: {gang: {minCount: $2}}}
YAML
}

# pod NAME CPU [POD_GROUP]
pod() {
  k apply --filename - >/dev/null <<YAML
apiVersion: v1
kind: Pod
metadata:
  name: $1
  labels: {${3:+scheduling.muster.dev/pod-group: $3}}
spec:
  schedulerName: muster
  serviceAccountName: smoke
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, runAsUser: 65535, seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: main
    image: "$image"
    resources: {requests: {cpu: "$2", memory: 16Mi}}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
YAML
}

# expect_unbound REASON POD...
expect_unbound() {
  local reason=$1 nodes
  shift
  await --for "jsonpath={.status.conditions[?(@.type==\"PodScheduled\")].reason}=$reason" pods "$@"
  nodes=$(k get pods "$@" --output 'jsonpath={..nodeName}')
  [[ -z $nodes ]] || fail "part of a gang was bound, to $nodes"
}

# The default one appears only some time after its namespace.
k create serviceaccount smoke >/dev/null

refusal=$(gang nonsense 0 2>&1) && fail "minCount 0 was accepted"
[[ $refusal == *minCount* ]] || fail "$refusal"
echo "ok: the API server refuses a gang of none"

pod lone 10m
await --for condition=Ready pod lone
echo "ok: a lone pod runs"

gang trio 3
pod trio-0 10m trio-pods
pod trio-1 10m trio-pods
expect_unbound WaitingForMembers trio-0 trio-1
echo "ok: a gang waits for its last member"

pod trio-2 10m trio-pods
await --for condition=PodGroupScheduled workloads.scheduling.muster.dev/trio
await --for condition=Ready pods trio-0 trio-1 trio-2
echo "ok: the gang starts whole"

# No machine is this large, so no autoscaler can buy one.
gang huge 2
pod huge-0 10m huge-pods
pod huge-1 100000 huge-pods
expect_unbound Unschedulable huge-0 huge-1
echo "ok: a gang with a member that fits nowhere binds none"

pod after 10m
await --for condition=Ready pod after
echo "ok: that gang blocks nobody"
