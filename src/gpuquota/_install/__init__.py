"""The cluster objects that run gpuquota."""
