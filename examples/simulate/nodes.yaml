# Nodes to simulate on. Do not apply them to a cluster.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-5
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-6
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-7
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-8
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {nvidia.com/gpu: 8}
