apiVersion: v1
kind: Namespace
metadata:
  name: research
  uid: 5043ac05-a173-4f0b-a259-2d82a6a62657
  resourceVersion: '293'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels: {kubernetes.io/metadata.name: research, org: ml}
spec:
  finalizers: [kubernetes]
status: {phase: Active}
---
apiVersion: v1
kind: Namespace
metadata:
  name: serving
  uid: 354634db-21cf-43d1-ac64-641874234c8a
  resourceVersion: '294'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels: {kubernetes.io/metadata.name: serving, org: ml}
spec:
  finalizers: [kubernetes]
status: {phase: Active}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  uid: 9d97b1df-59e9-4987-a862-ac8c18f4a12d
  resourceVersion: '295'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels: {kubernetes.io/metadata.name: vision, org: ml}
spec:
  finalizers: [kubernetes]
status: {phase: Active}
---
apiVersion: v1
kind: Node
metadata:
  name: dra
  uid: 1c10c8be-39cc-44c4-a53c-06d887b440c6
  resourceVersion: '314'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels: {kubernetes.io/hostname: dra, kubernetes.io/os: linux}
  annotations: {node.alpha.kubernetes.io/ttl: '0'}
spec: {}
status:
  capacity: {cpu: '256', memory: 2Ti, pods: 1k}
  allocatable: {cpu: '256', memory: 2Ti, pods: 1k}
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  daemonEndpoints:
    kubeletEndpoint: {Port: 0}
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
apiVersion: v1
kind: Node
metadata:
  name: h100
  uid: a1d431bd-d7fa-4a4e-abf8-59464117a199
  resourceVersion: '374'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels:
    kubernetes.io/hostname: h100
    kubernetes.io/os: linux
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.memory: '81920'
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  annotations: {node.alpha.kubernetes.io/ttl: '0'}
spec: {unschedulable: true}
status:
  capacity: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  allocatable: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  daemonEndpoints:
    kubeletEndpoint: {Port: 0}
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
apiVersion: v1
kind: Node
metadata:
  name: l4
  uid: 9ead9450-737f-45e0-8bd1-ed11bd36096d
  resourceVersion: '376'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels:
    kubernetes.io/hostname: l4
    kubernetes.io/os: linux
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.memory: '24576'
    nvidia.com/gpu.product: NVIDIA-L4
  annotations: {node.alpha.kubernetes.io/ttl: '0'}
spec: {unschedulable: true}
status:
  capacity: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  allocatable: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  daemonEndpoints:
    kubeletEndpoint: {Port: 0}
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
apiVersion: v1
kind: Node
metadata:
  name: shared
  uid: 7d19a118-0abd-4a83-84e8-79bef1b1258b
  resourceVersion: '377'
  creationTimestamp: '2026-12-25T16:17:22Z'
  labels:
    kubernetes.io/hostname: shared
    kubernetes.io/os: linux
    nvidia.com/gpu.count: '1'
    nvidia.com/gpu.memory: '40960'
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-SHARED
    nvidia.com/gpu.replicas: '4'
  annotations: {node.alpha.kubernetes.io/ttl: '0'}
spec: {unschedulable: true}
status:
  capacity: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  allocatable: {cpu: '256', memory: 2Ti, nvidia.com/gpu: '4', pods: 1k}
  conditions:
  - type: Ready
    status: 'True'
    lastHeartbeatTime: null
    lastTransitionTime: null
  daemonEndpoints:
    kubeletEndpoint: {Port: 0}
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
  uid: 8cd7e115-54fa-4b15-814c-bb32b76406a1
  resourceVersion: '311'
  generation: 1
  creationTimestamp: '2026-12-25T16:17:22Z'
spec:
  selectors:
  - cel:
      expression: device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'gpu'
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: dra-gpu.nvidia.com
  uid: 351ac81e-702d-4c85-ace3-51a57f863f6a
  resourceVersion: '315'
  generation: 1
  creationTimestamp: '2026-12-25T16:17:22Z'
spec:
  driver: gpu.nvidia.com
  pool: {name: dra, generation: 1, resourceSliceCount: 1}
  nodeName: dra
  devices:
  - name: gpu-0
    attributes:
      productName: {string: NVIDIA H100 80GB HBM3}
      type: {string: gpu}
    capacity:
      memory: {value: 80Gi}
  - name: gpu-1
    attributes:
      productName: {string: NVIDIA L4}
      type: {string: gpu}
    capacity:
      memory: {value: 24Gi}
