# An elastic job of two to four ranks, in which a rank that fails is restarted in its pod. It needs
# volume.yaml, and the Secret of docs/guide/clusters.md.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector:
    batch.kubernetes.io/job-name: train
  # A pod may be ready only once the job has formed, and that needs its name.
  publishNotReadyAddresses: true
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # These two and WORLD_SIZE are the number of ranks.
  completions: 4
  parallelism: 4
  # Kubernetes allows no podFailurePolicy with OnFailure, so status 75 and disruptions would use up
  # any real limit. A program that always fails is therefore restarted until the Job is deleted.
  backoffLimit: 2147483647
  # The old pod holds its RANK until it has left.
  podReplacementPolicy: Failed
  # A pod that starts after the others have finished has no job to join, so one success counts.
  successPolicy:
    rules:
    - succeededCount: 1
  template:
    spec:
      subdomain: train
      restartPolicy: OnFailure
      # Enough to reach the next commit and write the state.
      terminationGracePeriodSeconds: 120
      containers:
      - name: train
        image: your-image
        # A shell in between would keep SIGTERM from the program, unless it used exec.
        command: [python3, train.py]
        env:
        - name: RANK
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - {name: WORLD_SIZE, value: "4"}
        - {name: MASTER_ADDR, value: train-0.train}
        - {name: MASTER_PORT, value: "29500"}
        - name: ROUNDEL_SECRET
          valueFrom:
            secretKeyRef: {name: train, key: secret}
        - {name: PYTHONUNBUFFERED, value: "1"}
        - {name: ROUNDEL_MIN_RANKS, value: "2"}
        # Kubernetes may wait 10 minutes before it replaces a pod, which may then wait for a node.
        - {name: ROUNDEL_START_TIMEOUT, value: 30min}
        - {name: STATE_FOLDER, value: /state}
        volumeMounts:
        - {name: state, mountPath: /state}
      volumes:
      - name: state
        persistentVolumeClaim: {claimName: train}
