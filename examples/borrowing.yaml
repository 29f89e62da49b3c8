# Two teams under one pool of 4 GPUs. Each may use all 4, and is guaranteed 2.
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: studio
  namespace: default
spec:
  selector:
    matchLabels:
      department: studio
  selectorTarget: Namespaces
  gpuCount: 4
---
apiVersion: v1
kind: Namespace
metadata:
  name: red
  labels:
    department: studio
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: red
  namespace: red
spec:
  namespaceRef: red
  gpuCount: 4
  guaranteedGPUCount: 2
---
apiVersion: v1
kind: Namespace
metadata:
  name: blue
  labels:
    department: studio
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: blue
  namespace: blue
spec:
  namespaceRef: blue
  gpuCount: 4
  guaranteedGPUCount: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: renderer
  namespace: red
spec:
  replicas: 4
  selector:
    matchLabels:
      app: renderer
  template:
    metadata:
      labels:
        app: renderer
    spec:
      containers:
        - name: main
          image: renderer
          resources:
            limits:
              nvidia.com/gpu: 1
