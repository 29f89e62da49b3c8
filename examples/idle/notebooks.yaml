# Two notebooks fill a quota, and one of them leaves its GPU unused.
apiVersion: v1
kind: Namespace
metadata:
  name: science
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: science
  namespace: science
spec:
  namespaceRef: science
  gpuCount: 2
  idleSeconds: 1 # For the demo. On a real cluster, start with 3600.
---
apiVersion: v1
kind: Pod
metadata:
  name: working
  namespace: science
spec:
  containers:
    - name: main
      image: notebook
      resources:
        limits:
          nvidia.com/gpu: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: forgotten
  namespace: science
  annotations:
    sandbox.gpuquota.dev/gpu-utilization: "0" # Only the sandbox's exporter reads this.
spec:
  containers:
    - name: main
      image: notebook
      resources:
        limits:
          nvidia.com/gpu: 1
