# Where an elastic job keeps its state. It has a file of its own, so that `kubectl delete -f` of the
# job leaves the state alone.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train
spec:
  # Any rank may come to write. If the default class cannot do that, add a storageClassName.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
