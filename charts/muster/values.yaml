# With these values the chart installs what `kubectl apply -k manifests` does.

# No image is published: build one, and name it here.
image: muster:dev
imagePullSecrets: []
replicas: 2

# More flags of `muster run`, such as --provisioning=off. One that the manifests set too replaces theirs.
extraArgs: []
# Merged into manifests/config.yaml.
config: {}

# Merged into the pod's spec, and into its container: tolerations or resources, say.
# A list adds to the manifests' list, and an item with the name of one of theirs is merged into it.
pod: {}
container: {}

# The policies that keep tenants from forging Muster's marks, and Muster from changing another's CRD.
admissionPolicies: true
# Muster creates the ProvisioningRequest CRD if the cluster has none. With this the chart installs it
# instead, and Muster gets no right to. Leave it off where Cluster Autoscaler brings its own.
provisioningRequestCRD: false
# The permissions that each provider needs.
providers:
  # Lets Muster create and delete any node.
  simulated: false
  clusterApi: false

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  prometheus: false
  # A ConfigMap for Grafana's dashboard sidecar.
  grafana: false
  # For all three, so that your Prometheus selects them.
  labels: {}
