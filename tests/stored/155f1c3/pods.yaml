apiVersion: v1
kind: Pod
metadata:
  name: pair-0
  namespace: research
  uid: 5caee476-73e0-4cd6-874f-18bfc618eefe
  resourceVersion: '350'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:23Z'
  labels: {inference.llmkube.dev/gang: pair}
  annotations:
    inference.llmkube.dev/gang-size: '2'
    inference.llmkube.dev/quota-gang-release: 1798215443@pair-1
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"5caee476-73e0-4cd6-874f-18bfc618eefe","reserved":{"":[[{"gpus":[{"model":"NVIDIA-L4","devices":1,"cards":"1","vramBytes":25769803776}]}]]}}'
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
  nodeName: l4
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  startTime: '2026-12-25T16:17:23Z'
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:23Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    allocatedResources: {nvidia.com/gpu: '1'}
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-1
  namespace: research
  uid: af647b3f-21f2-4dfe-b315-c0fbafa7f360
  resourceVersion: '347'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:23Z'
  labels: {inference.llmkube.dev/gang: pair}
  annotations:
    inference.llmkube.dev/gang-size: '2'
    inference.llmkube.dev/quota-gang-release: 1798215443@pair-1
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"af647b3f-21f2-4dfe-b315-c0fbafa7f360","reserved":{"":[[{"gpus":[{"model":"NVIDIA-L4","devices":1,"cards":"1","vramBytes":25769803776}]}]]}}'
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
  nodeName: l4
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  startTime: '2026-12-25T16:17:23Z'
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:23Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    allocatedResources: {nvidia.com/gpu: '1'}
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  namespace: research
  uid: 7b273d59-c017-4cba-82ec-76e0e1a6a1f6
  resourceVersion: '348'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:23Z'
  labels: {project: llm}
  annotations:
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"7b273d59-c017-4cba-82ec-76e0e1a6a1f6","reserved":{"":[[{"gpus":[{"model":"NVIDIA-H100-80GB-HBM3","devices":1,"cards":"1","vramBytes":85899345920}]}]]}}'
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {cpu: '4', memory: 8Gi, nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  nodeName: h100
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:23Z'
  startTime: '2026-12-25T16:17:23Z'
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:23Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    allocatedResources: {cpu: '4', memory: 8Gi, nvidia.com/gpu: '1'}
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {cpu: '4', memory: 8Gi, nvidia.com/gpu: '1'}
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  name: unbound
  namespace: research
  uid: 57da07d1-2042-4698-8565-6fdb1460a2ce
  resourceVersion: '381'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations:
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"57da07d1-2042-4698-8565-6fdb1460a2ce","reserved":{"":[[{"gpus":[{"model":"NVIDIA-H100-80GB-HBM3","devices":1,"cards":"1","vramBytes":85899345920}]},{"gpus":[{"model":"NVIDIA-L4","devices":1,"cards":"1","vramBytes":25769803776}]},{"gpus":[{"model":"NVIDIA-A100-SXM4-40GB","devices":1,"cards":"1/4","vramBytes":10737418240}]}]]}}'
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: '1'}
      requests: {nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  securityContext: {}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-H100-80GB-HBM3, NVIDIA-L4]
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-A100-SXM4-40GB-SHARED]
          - key: nvidia.com/gpu.replicas
            operator: In
            values: ['4']
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Pending
  conditions:
  - type: PodScheduled
    observedGeneration: 2
    status: 'False'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
    reason: Unschedulable
    message: '0/4 nodes are available: 1 node(s) didn''t match Pod''s node affinity/selector, 3 node(s) were unschedulable. no new claims to deallocate, preemption: 0/4 nodes are available: 4 Preemption is not helpful for scheduling.'
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: waiting
  namespace: research
  uid: 9e548edf-ca89-4e9d-b95f-24fc59505170
  resourceVersion: '389'
  generation: 1
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations: {inference.llmkube.dev/quota-waited-for: research/research}
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {nvidia.com/gpu: '2'}
      requests: {nvidia.com/gpu: '2'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  schedulingGates:
  - {name: inference.llmkube.dev/gpu-quota}
status:
  phase: Pending
  conditions:
  - type: QuotaAdmitted
    status: 'False'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
    reason: QuotaExceeded
    message: GPUQuota research/research has 4 of gpuCount 4 in use, and this needs 2. There is room once other pods there finish or the limit is raised.
  - type: PodScheduled
    status: 'False'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
    reason: SchedulingGated
    message: Scheduling is blocked due to non-empty scheduling gates
  qosClass: BestEffort
---
apiVersion: v1
kind: Pod
metadata:
  name: share
  namespace: serving
  uid: 543547a4-c22c-4b14-9c2e-e09c747438c2
  resourceVersion: '421'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations:
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"543547a4-c22c-4b14-9c2e-e09c747438c2","reserved":{"":[[{"gpus":[{"model":"NVIDIA-A100-SXM4-40GB","devices":1,"cards":"1/4","vramBytes":10737418240}]}]]}}'
spec:
  initContainers:
  - name: fetch
    image: app
    resources:
      limits: {cpu: '1', memory: 1Gi}
      requests: {cpu: '1', memory: 1Gi}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  containers:
  - name: main
    image: app
    resources:
      limits: {cpu: '8', memory: 1Gi, nvidia.com/gpu: '1'}
      requests: {cpu: '2', memory: 1Gi, nvidia.com/gpu: '1'}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-SHARED}
  nodeName: shared
  securityContext: {}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.product
            operator: In
            values: [NVIDIA-A100-SXM4-40GB-SHARED]
          - key: nvidia.com/gpu.replicas
            operator: In
            values: ['4']
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  startTime: '2026-12-25T16:17:24Z'
  initContainerStatuses:
  - name: fetch
    state:
      terminated:
        exitCode: 0
        reason: Completed
        startedAt: null
        finishedAt: '2026-12-25T16:17:24Z'
    lastState: {}
    ready: false
    restartCount: 0
    image: simulated
    imageID: ''
    started: false
    allocatedResources: {cpu: '1', memory: 1Gi}
    resources:
      limits: {cpu: '1', memory: 1Gi}
      requests: {cpu: '1', memory: 1Gi}
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:24Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    allocatedResources: {cpu: '2', memory: 1Gi, nvidia.com/gpu: '1'}
    resources:
      limits: {cpu: '8', memory: 1Gi, nvidia.com/gpu: '1'}
      requests: {cpu: '2', memory: 1Gi, nvidia.com/gpu: '1'}
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
  namespace: serving
  uid: 6d9f9798-cdb7-4b8e-a760-9cf98a6bca2a
  resourceVersion: '358'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations:
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"6d9f9798-cdb7-4b8e-a760-9cf98a6bca2a","reserved":{}}'
spec:
  containers:
  - name: main
    image: app
    resources:
      limits: {cpu: '4', memory: 1Gi}
      requests: {cpu: '1', memory: 1Gi}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeName: l4
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  startTime: '2026-12-25T16:17:24Z'
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:24Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    allocatedResources: {cpu: '1', memory: 1Gi}
    resources:
      limits: {cpu: '4', memory: 1Gi}
      requests: {cpu: '1', memory: 1Gi}
  qosClass: Burstable
---
apiVersion: v1
kind: Pod
metadata:
  name: detector
  namespace: vision
  uid: 5ebd4654-4060-4ee6-8baa-0dd91d4cb74f
  resourceVersion: '373'
  generation: 2
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations:
    inference.llmkube.dev/quota-narrowed-claims: gpu
    inference.llmkube.dev/quota-reservation: '{"version":1,"podUid":"5ebd4654-4060-4ee6-8baa-0dd91d4cb74f","reserved":{"gpu":[[{"gpus":[{"model":"NVIDIA L4","devices":1,"cards":"1","vramBytes":25769803776}]}]]}}'
spec:
  containers:
  - name: main
    image: app
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    imagePullPolicy: Always
  restartPolicy: Always
  terminationGracePeriodSeconds: 30
  dnsPolicy: ClusterFirst
  nodeName: dra
  securityContext: {}
  schedulerName: default-scheduler
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: any}
status:
  phase: Running
  conditions:
  - type: Initialized
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: ContainersReady
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: Ready
    observedGeneration: 2
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  - type: PodScheduled
    status: 'True'
    lastProbeTime: null
    lastTransitionTime: '2026-12-25T16:17:24Z'
  startTime: '2026-12-25T16:17:24Z'
  containerStatuses:
  - name: main
    state:
      running: {startedAt: '2026-12-25T16:17:24Z'}
    lastState: {}
    ready: true
    restartCount: 0
    image: simulated
    imageID: ''
    started: true
    resources: {}
  qosClass: BestEffort
  resourceClaimStatuses:
  - {name: gpu, resourceClaimName: detector-3e882863e3}
