"""Which GPUs exist: node labels, slices, classes, taints, selectors."""
