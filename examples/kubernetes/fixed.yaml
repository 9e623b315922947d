# A job of four ranks that fails if any of them does. It needs the Secret of docs/guide/clusters.md.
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
  # A replacement could not join the others.
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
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
