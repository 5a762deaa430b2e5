# Two workers, each with a scratch disk of its own. Neither is bound until both disks exist.
# A CSI driver normally installs its own StorageClass.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: scratch
provisioner: disk.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: scheduling.muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: sort
spec:
  schedulingPolicy:
    gang:
      minCount: 2
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sort
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        scheduling.muster.dev/pod-group: sort
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
      - name: worker
        image: registry.k8s.io/pause:3.10
        volumeMounts:
        - name: scratch
          mountPath: /scratch
      volumes:
      - name: scratch
        ephemeral:
          volumeClaimTemplate:
            spec:
              storageClassName: scratch
              accessModes: [ReadWriteOnce]
              resources:
                requests:
                  storage: 100Gi
