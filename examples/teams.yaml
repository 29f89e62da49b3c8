# Two teams. One is capped by the number of GPUs, the other also by their memory.
apiVersion: v1
kind: Namespace
metadata:
  name: research
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: research
  namespace: research
spec:
  namespaceRef: research
  gpuCount: 2
---
apiVersion: v1
kind: Namespace
metadata:
  name: serving
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: serving
  namespace: serving
spec:
  namespaceRef: serving
  gpuCount: 4
  vramBytes: 118111600640 # 110Gi
