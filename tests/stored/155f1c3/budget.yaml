apiVersion: inference.llmkube.dev/v1alpha1
kind: CostBudget
metadata:
  creationTimestamp: '2026-12-25T16:17:22Z'
  generation: 1
  name: research
  namespace: research
  resourceVersion: '405'
  uid: 16305690-a6fe-4170-b8a7-1296e6bf8841
spec:
  cpuUSDPerHour: '0.04'
  gpuRates:
  - {model: H100, usdPerHour: 4.5}
  - {usdPerHour: '0.80'}
  groupByLabel: project
  limitUSD: '3.90'
  memoryGiBUSDPerHour: 0.005
  period: Daily
  timeZone: Asia/Bangkok
  whenExhausted: Evict
status:
  billedUntil: '2026-12-25T17:30:03.690000Z'
  burnUSDPerHour: '6.30'
  conditions:
  - lastTransitionTime: '2026-12-25T16:17:22Z'
    observedGeneration: 1
    reason: Metering
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T16:17:22Z'
    observedGeneration: 1
    reason: WithinLimit
    status: 'False'
    type: Exhausted
  - lastTransitionTime: '2026-12-25T16:17:22Z'
    observedGeneration: 1
    reason: AsExpected
    status: 'False'
    type: UnpricedUsage
  history:
  - end: '2026-12-25T17:00:00Z'
    lines:
    - gpuHours: '0.00'
      group: llm
      model: (cpu and memory)
      namespace: research
      unpricedGPUHours: '0.00'
      usd: '0.142005111'
    - gpuHours: '0.710025555'
      group: llm
      model: NVIDIA-H100-80GB-HBM3
      namespace: research
      unpricedGPUHours: '0.00'
      usd: '3.195115'
    - gpuHours: '1.420031666'
      model: NVIDIA-L4
      namespace: research
      unpricedGPUHours: '0.00'
      usd: '1.136025332'
    spentUSD: '4.4731'
    start: '2026-12-24T17:00:00Z'
  lines:
  - gpuHours: '0.00'
    group: llm
    model: (cpu and memory)
    namespace: research
    unpricedGPUHours: '0.00'
    usd: '0.100205'
  - gpuHours: '0.501025'
    group: llm
    model: NVIDIA-H100-80GB-HBM3
    namespace: research
    unpricedGPUHours: '0.00'
    usd: '2.2546125'
  - gpuHours: '1.00205'
    model: NVIDIA-L4
    namespace: research
    unpricedGPUHours: '0.00'
    usd: '0.80164'
  observedGeneration: 1
  periodEnd: '2026-12-26T17:00:00Z'
  periodStart: '2026-12-25T17:00:00Z'
  projectedExhaustion: '2026-12-25T17:37:08Z'
  spentUSD: '3.1564'
  warnedPercent: 80
