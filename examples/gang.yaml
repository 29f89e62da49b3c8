# Both pods start, or neither does. After borrowing.yaml, they take back blue's guarantee.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  namespace: blue
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        inference.llmkube.dev/gang: training
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: trainer
          resources:
            limits:
              nvidia.com/gpu: 1
