# Counts each Ascend NPU as one GPU, under every GPUQuota: gpuquota install --config examples/config/ascend.yaml
resources:
  # Each of these two names covers chips of several sizes. This is the largest, so lower it to that of yours.
  - {name: huawei.com/Ascend910, model: Ascend910, vram: 64Gi}
  - {name: huawei.com/Ascend310P, model: Ascend310P, vram: 48Gi}
  # HAMi's names. A pod that asks for a part of a chip is charged the whole of it.
  - {name: huawei.com/Ascend910A, model: Ascend910A, vram: 32Gi}
  - {name: huawei.com/Ascend910B2, model: Ascend910B2, vram: 64Gi}
  - {name: huawei.com/Ascend910B3, model: Ascend910B3, vram: 64Gi}
  - {name: huawei.com/Ascend910B4, model: Ascend910B4, vram: 32Gi}
  - {name: huawei.com/Ascend910B4-1, model: Ascend910B4-1, vram: 64Gi}
  - {name: huawei.com/Ascend910C, model: Ascend910C, vram: 64Gi}
