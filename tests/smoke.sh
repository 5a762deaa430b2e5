#!/usr/bin/env bash
# Checks a cluster that has Muster installed, from a namespace that it creates and deletes.
# SMOKE_IMAGE replaces the pause image, and SMOKE_TIMEOUT the limit of each wait.
# SMOKE_CLUSTER_WIDE=true adds the checks that need fake devices and simulated nodes.
set -euo pipefail

if [[ $# != 1 || ! -f $1 ]]; then
  echo "usage: $0 KUBECONFIG_FILE" >&2
  exit 2
fi
export KUBECONFIG=$1
image=${SMOKE_IMAGE:-registry.k8s.io/pause:3.10}
timeout=${SMOKE_TIMEOUT:-120s}
cluster_wide=${SMOKE_CLUSTER_WIDE:-false}

namespace=$(kubectl create --filename - --output 'jsonpath={.metadata.name}' \
  <<<'{"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "muster-smoke-"}}')

k() { kubectl --namespace "$namespace" "$@"; }

clean_up() {
  [[ $? == 0 ]] || k get workloads.scheduling.muster.dev,podgroups.scheduling.muster.dev,pods,events --output wide >&2 || true
  kubectl delete namespace "$namespace" --wait=false
  if [[ $cluster_wide == true ]]; then
    kubectl delete --ignore-not-found --timeout "$timeout" \
      nodegroups.scheduling.muster.dev,deviceclasses,resourceslices "$namespace"
    kubectl delete nodes --selector "scheduling.muster.dev/node-group=$namespace"
  fi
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

# pod NAME CPU [POD_GROUP [CLAIM]]
pod() {
  local claim=
  [[ $# -lt 4 ]] || claim="{name: device, resourceClaimName: $4}"
  k apply --filename - >/dev/null <<YAML
apiVersion: v1
kind: Pod
metadata:
  name: $1
  labels: {${3:+scheduling.muster.dev/pod-group: $3}}
spec:
  schedulerName: muster
  resourceClaims: [$claim]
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

# await_phase POD_GROUP PHASE
await_phase() {
  await --for create "podgroups.scheduling.muster.dev/$1"
  await --for "jsonpath={.status.phase}=$2" "podgroups.scheduling.muster.dev/$1"
}

# expect_unbound POD...
expect_unbound() {
  local nodes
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
await --for 'jsonpath={.status.conditions[?(@.type=="PodScheduled")].reason}=WaitingForMembers' pods trio-0 trio-1
expect_unbound trio-0 trio-1
echo "ok: a gang waits for its last member"

pod trio-2 10m trio-pods
await --for condition=PodGroupScheduled workloads.scheduling.muster.dev/trio
await --for condition=Ready pods trio-0 trio-1 trio-2
echo "ok: the gang starts whole"

# No machine is this large, so no autoscaler can buy one.
gang huge 2
pod huge-0 10m huge-pods
pod huge-1 100000 huge-pods
# Unlike its pods' reason, the group's phase does not depend on whether the cluster has a NodeGroup.
await_phase huge-pods Unschedulable
expect_unbound huge-0 huge-1
echo "ok: a gang with a member that fits nowhere binds none"

pod after 10m
await --for condition=Ready pod after
echo "ok: that gang blocks nobody"

if [[ $cluster_wide != true ]]; then
  echo "not checked: devices and ProvisioningRequests, which need SMOKE_CLUSTER_WIDE=true"
  exit
fi

# No kubelet knows this driver, so these pods are bound and never start.
driver=$namespace.example.com
k apply --filename - >/dev/null <<YAML
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: $namespace}
spec:
  selectors: [{cel: {expression: "device.driver == '$driver'"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: $namespace}
spec:
  driver: $driver
  pool: {name: smoke, generation: 1, resourceSliceCount: 1}
  allNodes: true
  devices:
  - {name: first, bindingConditions: [Attached], bindingFailureConditions: [Failed]}
  - {name: second, bindingConditions: [Attached], bindingFailureConditions: [Failed]}
YAML

# attach CLAIM: says what the driver of its device would.
attach() {
  local name='{.status.allocation.devices.results[0].device}' device
  await --for "jsonpath=$name" resourceclaims "$1"
  device=$(k get resourceclaims "$1" --output "jsonpath=$name")
  k patch resourceclaims "$1" --subresource status --type merge --patch "
status:
  devices:
  - driver: $driver
    pool: smoke
    device: $device
    conditions:
    - {type: Attached, status: 'True', reason: Attached, message: '', lastTransitionTime: '$(date -u +%FT%TZ)'}
" >/dev/null
}

gang duo 2
for member in duo-0 duo-1; do
  k apply --filename - >/dev/null <<YAML
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: $member}
spec:
  devices:
    requests: [{name: device, exactly: {deviceClassName: $namespace}}]
YAML
  pod "$member" 10m duo-pods "$member"
done
await_phase duo-pods AttachingDevices
attach duo-0
# Muster has had time to act on that once a later pod runs.
pod meanwhile 10m
await --for condition=Ready pod meanwhile
nodes=$(k get pods duo-0 duo-1 --output 'jsonpath={..nodeName}')
[[ -z $nodes ]] || fail "part of a gang was bound before its last device had attached, to $nodes"
attach duo-1
await --for condition=PodScheduled pods duo-0 duo-1
echo "ok: a gang is bound once its last device has attached"

# Only this group's nodes have the resource, and their taint keeps other pods off them.
k apply --filename - >/dev/null <<YAML
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata: {name: $namespace}
spec:
  maxSize: 2
  template:
    allocatable: {cpu: "8", memory: 32Gi, pods: "110", $driver/slot: "1"}
    taints: [{key: $driver/simulated, effect: NoSchedule}]
  provider: {simulated: {}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: slot}
template:
  spec:
    tolerations: [{key: $driver/simulated, operator: Exists}]
    containers:
    - {name: main, image: "$image", resources: {limits: {$driver/slot: 1}}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: slots}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: slot}, count: 2}]
YAML
await --for condition=Provisioned provisioningrequests.autoscaling.x-k8s.io/slots
nodes=$(kubectl get nodes --selector "scheduling.muster.dev/node-group=$namespace" --output name)
[[ $(wc -w <<<"$nodes") -eq 2 ]] || fail "expected two nodes, and found: $nodes"
echo "ok: a ProvisioningRequest gets all its nodes"
