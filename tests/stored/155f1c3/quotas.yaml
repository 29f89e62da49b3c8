apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  creationTimestamp: '2026-12-25T16:17:23Z'
  generation: 1
  name: audit
  namespace: research
  resourceVersion: '385'
  uid: 77929001-9ef0-48e4-b7c2-db28fe8c3c28
spec:
  enforcement: Audit
  gpuCount: 1
  minPriority: normal
  selector:
    matchLabels: {project: llm}
status:
  admissionDenials: 0
  conditions:
  - lastTransitionTime: '2026-12-25T16:17:23Z'
    message: Pods in scope are counted and reported, never held.
    observedGeneration: 1
    reason: Auditing
    status: 'True'
    type: Ready
  observedGeneration: 1
  unhealthyGPUCount: 0
  used: {gpuCount: '1', vramBytes: 80Gi}
  usedGPUCount: 1
  usedVRAMBytes: 85899345920
  waitingPods: 0
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  creationTimestamp: '2026-12-25T16:17:23Z'
  generation: 1
  name: ml
  namespace: research
  resourceVersion: '426'
  uid: 3a290f21-24c5-45b5-916a-3b6217a90324
spec:
  gpuCount: 12
  perLabel: {gpuCount: 8, key: project}
  perNamespace: {gpuCount: 8}
  selector:
    matchExpressions:
    - key: stage
      operator: NotIn
      values: [retired]
    matchLabels: {org: ml}
  selectorTarget: Namespaces
status:
  admissionDenials: 0
  conditions:
  - lastTransitionTime: '2026-12-25T16:17:23Z'
    message: New pods in scope must fit the limits.
    observedGeneration: 1
    reason: Enforcing
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T17:30:11Z'
    message: 'Holding quota, with no node to take them: research/unbound.'
    observedGeneration: 1
    reason: HoldingQuota
    status: 'True'
    type: UnschedulablePods
  observedGeneration: 1
  unhealthyGPUCount: 0
  used:
    gpuCount: '6'
    perLabel[no project]: '5'
    perLabel[project=llm]: '1'
    perNamespace[research]: '4'
    perNamespace[serving]: '1'
    perNamespace[vision]: '1'
    vramBytes: 242Gi
  usedGPUCount: 6
  usedVRAMBytes: 259845521408
  waitingPods: 1
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  creationTimestamp: '2026-12-25T16:17:22Z'
  generation: 1
  name: research
  namespace: research
  resourceVersion: '424'
  uid: 046dfcac-458e-4a19-9946-aa05f9f4e6b6
spec:
  backfillSeconds: 60
  costBudgetRef: research
  enforcement: Queue
  gpuCount: 4
  guaranteedGPUCount: 2
  models:
  - {gpuCount: 2, model: H100}
  namespaceRef: research
  preemption: LowerPriority
  vramBytes: 429496729600
status:
  admissionDenials: 1
  conditions:
  - lastTransitionTime: '2026-12-25T16:17:22Z'
    message: New pods in scope must fit the limits.
    observedGeneration: 1
    reason: Enforcing
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T17:30:11Z'
    message: 'Holding quota, with no node to take them: research/unbound.'
    observedGeneration: 1
    reason: HoldingQuota
    status: 'True'
    type: UnschedulablePods
  lastDenial: '2026-12-25T16:17:24Z'
  observedGeneration: 1
  unhealthyGPUCount: 0
  used: {gpuCount: '4', 'models[H100]': '2', vramBytes: 208Gi}
  usedGPUCount: 4
  usedVRAMBytes: 223338299392
  waitingPods: 1
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  creationTimestamp: '2026-12-25T16:17:22Z'
  generation: 1
  name: serving
  namespace: serving
  resourceVersion: '422'
  uid: 8ee414bc-9daa-4ef1-886a-87cd136ca0a5
spec:
  counting: Fractions
  gpuCount: 2
  hard:
    cpu: 9.5
    limits.cpu: '32'
    limits.memory: 32Gi
    memory: 20Gi
    requests.cpu: 8
    requests.memory: 16Gi
  namespaceRef: serving
status:
  admissionDenials: 1
  conditions:
  - lastTransitionTime: '2026-12-25T17:30:04Z'
    message: New pods in scope must fit the limits.
    observedGeneration: 1
    reason: Enforcing
    status: 'True'
    type: Ready
  lastDenial: '2026-12-25T17:30:08Z'
  observedGeneration: 1
  unhealthyGPUCount: 0
  used:
    gpuCount: 250m
    limits.cpu: '12'
    limits.memory: 2Gi
    requests.cpu: '4'
    requests.memory: 2Gi
    vramBytes: 10Gi
  usedGPUCount: 1
  usedVRAMBytes: 10737418240
  waitingPods: 0
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata:
  creationTimestamp: '2026-12-25T16:17:23Z'
  generation: 1
  name: vision
  namespace: vision
  resourceVersion: '383'
  uid: 01f053b2-441e-482a-93cc-ed68002d2cdf
spec: {gpuCount: 2, namespaceRef: vision, vramBytes: 32212254720}
status:
  admissionDenials: 0
  conditions:
  - lastTransitionTime: '2026-12-25T16:17:23Z'
    message: New pods in scope must fit the limits.
    observedGeneration: 1
    reason: Enforcing
    status: 'True'
    type: Ready
  observedGeneration: 1
  unhealthyGPUCount: 0
  used: {gpuCount: '1', vramBytes: 24Gi}
  usedGPUCount: 1
  usedVRAMBytes: 25769803776
  waitingPods: 0
