# 26 independent pods of one GPU each. A single failure would end this Job.
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: vision}
spec:
  parallelism: 26
  completions: 26
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: sweep, resources: {limits: {nvidia.com/gpu: 1}}}
