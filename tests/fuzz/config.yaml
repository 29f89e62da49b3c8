exemptNamespaces: [kube-system]
cards: [{model: H100, vram: 80Gi}]
defaultVRAM: 16Gi
nodePools: [{name: gpu, labels: {pool: gpu}, resources: {nvidia.com/gpu: 8}, taints: [{key: gpu, effect: NoSchedule}]}]
priorityTiers: {urgent: high}
gangLabels: [{label: example.com/gang, sizeAnnotation: example.com/size}]
gangWaitSeconds: 600
frameworks:
  - name: TFJob
    apiVersion: kubeflow.org/v1
    kind: TFJob
    plural: tfjobs
    roles: spec.tfReplicaSpecs.map(name, spec.tfReplicaSpecs[name])
