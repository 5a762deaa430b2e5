# A node group of a server that speaks Cluster Autoscaler's externalgrpc protocol.
apiVersion: scheduling.muster.dev/v1alpha1
kind: NodeGroup
metadata:
  name: gpu-cloud
spec:
  maxSize: 16
  provider:
    externalGrpc:
      address: cloud-provider.kube-system.svc:8086
      nodeGroup: gpu-workers
      # A folder in Muster's --credentials-directory with ca.crt, tls.crt and tls.key.
      credentials: cloud-provider
