# A cap on CPU, which also holds in-place resizes. It binds once its Ready condition is True.
apiVersion: v1
kind: Namespace
metadata:
  name: web
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: web
  namespace: web
spec:
  namespaceRef: web
  gpuCount: 0
  hard:
    requests.cpu: "8"
