# With these values the chart installs what `kubectl apply -k manifests` does.

# No image is published: build one, and name it here.
image: muster:dev
imagePullSecrets: []
replicas: 2

# More flags of `muster run`, such as --provisioning=off.
extraArgs: []
# Merged into manifests/config.yaml.
config: {}

# Merged into the pod's spec, and into its container: tolerations or resources, say.
pod: {}
container: {}

# Leave this off where Cluster Autoscaler has installed its own.
provisioningRequestCRD: false
# The permissions that each provider needs.
providers:
  simulated: true
  clusterApi: false

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  prometheus: false
  # A ConfigMap for Grafana's dashboard sidecar.
  grafana: false
  # For all three, so that your Prometheus selects them.
  labels: {}
