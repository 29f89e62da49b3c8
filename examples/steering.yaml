# The first pod takes an 80Gi H100. The second would run on any card, but only an L4 fits the 30Gi left.
apiVersion: v1
kind: Pod
metadata:
  name: large-model
  namespace: serving
spec:
  nodeSelector:
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  containers:
    - name: main
      image: server
      resources:
        limits:
          nvidia.com/gpu: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: any-card
  namespace: serving
spec:
  containers:
    - name: main
      image: server
      resources:
        limits:
          nvidia.com/gpu: 1
