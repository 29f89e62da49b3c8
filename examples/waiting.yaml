# After steering.yaml, 6Gi of the team's memory is left, and no card is that small.
apiVersion: v1
kind: Pod
metadata:
  name: next-model
  namespace: serving
spec:
  containers:
    - name: main
      image: server
      resources:
        limits:
          nvidia.com/gpu: 1
