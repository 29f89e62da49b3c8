# Counts each Inferentia or Trainium chip as one GPU, under every GPUQuota:
# gpuquota install --config examples/config/neuron.yaml
resources:
  - {name: aws.amazon.com/neuron, modelLabel: node.kubernetes.io/instance-type}
  # Inf2 and Trn1 have two cores on a chip. The others have more, so raise this if you run only those.
  - {name: aws.amazon.com/neuroncore, modelLabel: node.kubernetes.io/instance-type, unitsPerCard: 2}
drivers:
  - {name: neuron.aws.com, modelAttribute: instanceType}
cards:
  - {model: inf1, vram: 8Gi}
  - {model: inf2, vram: 32Gi}
  - {model: trn1, vram: 32Gi}
  - {model: trn1n, vram: 32Gi}
  - {model: trn2, vram: 96Gi}
  - {model: trn2u, vram: 96Gi}
  - {model: trn3, vram: 144Gi}
  - {model: trn3en, vram: 144Gi}
