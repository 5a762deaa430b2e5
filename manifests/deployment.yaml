apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster
  namespace: muster-system
spec:
  # One leads. The other follows the cluster, and takes over.
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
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
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: muster
      # For the bindings under way, the last statuses, and handing over the Lease.
      terminationGracePeriodSeconds: 40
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
        # It shows every namespace, so only `kubectl port-forward` reaches it.
        - --dashboard=127.0.0.1:8081
        - --config=/etc/muster/config.yaml
        - --log-format=json
        # A restarted container takes its own Lease back without waiting.
        - --leader-elect-identity=$(POD_NAME)
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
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
