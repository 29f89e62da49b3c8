# An autoscaled cloud: nodes come on demand, so what is scarce is money.
apiVersion: inference.llmkube.dev/v1alpha1
kind: CostBudget
metadata: {name: ml, namespace: quotas}
spec:
  limitUSD: 20000
  period: Monthly
  gpuRates:
    - {model: H100, usdPerHour: 11}
    - {model: L4, usdPerHour: 0.8}
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: ml, namespace: quotas}
spec:
  namespaceRef: ml
  gpuCount: 24
  models: [{model: H100, gpuCount: 8}]
  costBudgetRef: ml
  maxRunSeconds: 86400
  noticeSeconds: 300
