apiVersion: v1
kind: Pod
metadata: {name: large, namespace: speech}
spec:
  containers:
    - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}
