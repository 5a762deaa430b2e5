apiVersion: v1
kind: Service
metadata:
  name: muster-metrics
  namespace: muster-system
spec:
  selector:
    app.kubernetes.io/name: muster
  # A Muster that is not ready is the one whose metrics are wanted most.
  publishNotReadyAddresses: true
  ports:
  - name: metrics
    port: 8080
    targetPort: http
