apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuquota
  namespace: gpuquota-system
  uid: 3d67c023-1fce-4342-ad0c-aa77e867c895
  resourceVersion: '432'
  creationTimestamp: '2026-12-25T16:17:18Z'
  labels: {app.kubernetes.io/name: gpuquota}
data:
  config.yaml: |
    exemptNamespaces: [kube-system, gpu-operator]
    failOpen: true
    resources:
      - {name: example.com/npu, model: Tile 9, modelLabel: example.com/npu-model, vram: 12Gi}
    drivers:
      - {name: npu.example.com, modelAttribute: product, memoryCapacities: [hbm], profileAttribute: shape}
    cards:
      - {model: T4, vram: 15Gi}
    defaultVRAM: 80Gi
    nodePools:
      - name: t4
        labels: {cloud.google.com/gke-accelerator: nvidia-tesla-t4}
        resources: {nvidia.com/gpu: 4}
        taints:
          - {key: pool, value: t4, effect: NoSchedule}
    hamiMemoryFactor: 2
    priorityTiers: {production: high}
    ignoredGates: [example.com/last]
    deadNodeSeconds: 600
    replacementSeconds: 10
    gangLabels:
      - {label: example.com/group, sizeAnnotation: example.com/group-size}
    unschedulableTimeoutSeconds: 86400
    recountSeconds: 120
    certificateDirectory: /etc/gpuquota-tls
