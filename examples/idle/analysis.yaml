# It needs the GPU that the idle notebook holds.
apiVersion: v1
kind: Pod
metadata:
  name: analysis
  namespace: science
spec:
  containers:
    - name: main
      image: notebook
      resources:
        limits:
          nvidia.com/gpu: 1
