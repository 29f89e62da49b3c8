# Two ranks of four GPUs each. Neither is of any use without the other.
apiVersion: batch/v1
kind: Job
metadata: {name: training, namespace: speech}
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}
