# Counts each TPU chip on GKE as one GPU, under every GPUQuota: gpuquota install --config examples/config/tpu.yaml
resources:
  - {name: google.com/tpu, modelLabel: cloud.google.com/gke-tpu-accelerator}
cards:
  - {model: tpu-v4, vram: 32Gi}
  - {model: tpu-v5-lite, vram: 16Gi}
  - {model: tpu-v5p, vram: 96Gi}
  - {model: tpu-v6e, vram: 32Gi}
  - {model: tpu7x, vram: 192Gi}
