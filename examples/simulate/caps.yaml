# Each team is capped at its guarantee, so nobody borrows.
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: language, namespace: language}
spec:
  namespaceRef: language
  gpuCount: 24
  guaranteedGPUCount: 24
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: vision, namespace: vision}
spec:
  namespaceRef: vision
  gpuCount: 16
  guaranteedGPUCount: 16
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: speech, namespace: speech}
spec:
  namespaceRef: speech
  gpuCount: 16
  guaranteedGPUCount: 16
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: research, namespace: research}
spec:
  namespaceRef: research
  gpuCount: 8
  guaranteedGPUCount: 8
