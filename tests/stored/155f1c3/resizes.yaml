apiVersion: inference.llmkube.dev/v1alpha1
kind: ResizeRequest
metadata:
  creationTimestamp: '2026-12-25T16:17:36Z'
  generation: 2
  name: share
  namespace: serving
  ownerReferences:
  - apiVersion: v1
    kind: Pod
    name: share
    uid: 543547a4-c22c-4b14-9c2e-e09c747438c2
  resourceVersion: '420'
  uid: 393d44cc-2284-49ac-b088-5be321e001e7
spec:
  held: true
  podUID: 543547a4-c22c-4b14-9c2e-e09c747438c2
  requestedAt: '2026-12-25T17:30:08Z'
  size:
    containers:
    - limits: {cpu: '8', memory: 1Gi}
      name: main
      requests: {cpu: '7', memory: 1Gi}
    initContainers:
    - limits: {cpu: '1', memory: 1Gi}
      name: fetch
      requests: {cpu: '1', memory: 1Gi}
status:
  message: GPUQuota serving/serving has 4 of requests.cpu 8 in use, and the increase needs 5. There is room once other pods there finish or the limit is raised.
  observedGeneration: 2
  phase: Waiting
  reason: QuotaExceeded
  waitedFor: [serving/serving]
---
apiVersion: inference.llmkube.dev/v1alpha1
kind: ResizeRequest
metadata:
  creationTimestamp: '2026-12-25T16:17:36Z'
  generation: 1
  name: worker
  namespace: serving
  ownerReferences:
  - apiVersion: v1
    kind: Pod
    name: worker
    uid: 6d9f9798-cdb7-4b8e-a760-9cf98a6bca2a
  resourceVersion: '414'
  uid: 3d8b281f-16eb-4453-af8d-b16765dd8b83
spec:
  podUID: 6d9f9798-cdb7-4b8e-a760-9cf98a6bca2a
  requestedAt: '2026-12-25T17:30:08Z'
  size:
    containers:
    - limits: {cpu: '4', memory: 1Gi}
      name: main
      requests: {cpu: '2', memory: 1Gi}
status:
  grant:
    grantedAt: '2026-12-25T17:30:08Z'
    limitsCpu: 4000
    limitsMemory: 1073741824
    podGeneration: 2
    requestsCpu: 2000
    requestsMemory: 1073741824
  observedGeneration: 1
  phase: Granted
