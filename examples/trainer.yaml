# An ordinary Deployment: nothing in it mentions the quota. Scale it past 2, and the rest wait.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
  namespace: research
spec:
  replicas: 1
  selector:
    matchLabels:
      app: trainer
  template:
    metadata:
      labels:
        app: trainer
    spec:
      containers:
        - name: main
          image: trainer
          resources:
            limits:
              nvidia.com/gpu: 1
