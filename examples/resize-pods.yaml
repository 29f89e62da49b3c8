# Together these fill resize-quota.yaml, so neither can grow until the other shrinks or ends.
apiVersion: v1
kind: Pod
metadata:
  name: api
  namespace: web
spec:
  containers:
    - name: main
      image: api
      resources:
        requests:
          cpu: "4"
---
apiVersion: v1
kind: Pod
metadata:
  name: batch
  namespace: web
spec:
  containers:
    - name: main
      image: batch
      resources:
        requests:
          cpu: "4"
