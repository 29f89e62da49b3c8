# The manager's config for examples/recipes/cloud.yaml. It names the nodes that the autoscaler can add.
nodePools:
  - name: h100
    labels: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}
    resources: {nvidia.com/gpu: 8}
  - name: l4
    labels: {cloud.google.com/gke-accelerator: nvidia-l4}
    resources: {nvidia.com/gpu: 1}
unschedulableTimeoutSeconds: 1800
