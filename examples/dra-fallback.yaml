# "An H100, or else an A100", for a team that may hold one H100. Both kinds sit in the same nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: vision
  namespace: vision
spec:
  namespaceRef: vision
  gpuCount: 4
  models:
    - model: H100
      gpuCount: 1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: h100-or-a100
  namespace: vision
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: h100
              deviceClassName: gpu.nvidia.com
              selectors:
                - cel:
                    expression: device.attributes['gpu.nvidia.com'].productName.contains('H100')
            - name: a100
              deviceClassName: gpu.nvidia.com
              selectors:
                - cel:
                    expression: device.attributes['gpu.nvidia.com'].productName.contains('A100')
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: detector
  namespace: vision
spec:
  replicas: 2
  selector:
    matchLabels:
      app: detector
  template:
    metadata:
      labels:
        app: detector
    spec:
      resourceClaims:
        - name: gpu
          resourceClaimTemplateName: h100-or-a100
      containers:
        - name: main
          image: detector
          resources:
            claims:
              - name: gpu
