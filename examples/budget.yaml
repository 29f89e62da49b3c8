# A budget that runs out in two seconds. A real rate would be nearer 4.50.
apiVersion: v1
kind: Namespace
metadata:
  name: lab
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: CostBudget
metadata:
  name: lab
  namespace: lab
spec:
  limitUSD: 2
  period: Monthly
  gpuRates:
    - usdPerHour: 3600
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  name: lab
  namespace: lab
spec:
  namespaceRef: lab
  gpuCount: 4
  costBudgetRef: lab
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: experiment
  namespace: lab
spec:
  replicas: 1
  selector:
    matchLabels:
      app: experiment
  template:
    metadata:
      labels:
        app: experiment
    spec:
      containers:
        - name: main
          image: experiment
          resources:
            limits:
              nvidia.com/gpu: 1
