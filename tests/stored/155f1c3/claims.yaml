apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: any
  namespace: vision
  uid: b9a157e0-e342-4d2e-a14d-b16d0448b8a6
  resourceVersion: '354'
  creationTimestamp: '2026-12-25T16:17:24Z'
spec:
  metadata: {}
  spec:
    devices:
      requests:
      - name: r0
        exactly: {deviceClassName: gpu.nvidia.com, allocationMode: ExactCount, count: 1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: detector-3e882863e3
  namespace: vision
  uid: f36ca2f8-800e-462a-97cf-8b38418949c9
  resourceVersion: '370'
  creationTimestamp: '2026-12-25T16:17:24Z'
  annotations: {resource.kubernetes.io/pod-claim-name: gpu}
  ownerReferences:
  - apiVersion: v1
    kind: Pod
    name: detector
    uid: 5ebd4654-4060-4ee6-8baa-0dd91d4cb74f
    controller: true
  finalizers: [resource.kubernetes.io/delete-protection]
spec:
  devices:
    requests:
    - name: r0
      exactly:
        deviceClassName: gpu.nvidia.com
        selectors:
        - cel:
            expression: (device.driver == "gpu.nvidia.com" && "productName" in device.attributes["gpu.nvidia.com"] && device.attributes["gpu.nvidia.com"]["productName"] == "NVIDIA L4" && !("profile" in device.attributes["gpu.nvidia.com"]) && "memory" in device.capacity["gpu.nvidia.com"] && device.capacity["gpu.nvidia.com"]["memory"].compareTo(quantity("25769803776")) == 0)
        allocationMode: ExactCount
        count: 1
status:
  allocation:
    devices:
      results:
      - {request: r0, driver: gpu.nvidia.com, pool: dra, device: gpu-1}
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values: [dra]
  reservedFor:
  - resource: pods
    name: detector
    uid: 5ebd4654-4060-4ee6-8baa-0dd91d4cb74f
