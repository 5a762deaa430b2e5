apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster
  namespace: muster-system
spec:
  # Muster elects no leader, and two at once could give the same room away twice.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
  template:
    metadata:
      labels:
        app.kubernetes.io/name: muster
    spec:
      serviceAccountName: muster
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      # Otherwise the Service below would set MUSTER_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: muster
        image: muster:dev
        args:
        - run
        - --listen=0.0.0.0:8080
        - --config=/etc/muster/config.yaml
        - --log-format=json
        ports:
        - name: http
          containerPort: 8080
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          periodSeconds: 5
          timeoutSeconds: 5
        # No limits: memory grows with the cluster, and a throttled scheduler delays every job.
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - name: config
          mountPath: /etc/muster
          readOnly: true
      volumes:
      - name: config
        configMap:
          name: muster
