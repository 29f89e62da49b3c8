# A Job that saves its work when gpuquota gives it notice, and goes on from there after the eviction.
# The downward API shows the evict-at annotation in a file, which is empty while there is no notice.
apiVersion: inference.llmkube.dev/v1alpha1
kind: GPUQuota
metadata: {name: training, namespace: default}
spec:
  namespaceRef: default
  gpuCount: 1
  preemption: LowerPriority
  minRunSeconds: 600
  noticeSeconds: 120
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: default}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: python:3.13-slim
          resources: {limits: {nvidia.com/gpu: 1}}
          env: [{name: NOTICE, value: /notice/evict-at}, {name: CHECKPOINT, value: /state/step}]
          command: [python, -u, -c]
          args:
            - |
              import os, pathlib, time
              notice, checkpoint = (pathlib.Path(os.environ[name]) for name in ("NOTICE", "CHECKPOINT"))
              saved_for = ""
              for step in range(int(checkpoint.read_text()) if checkpoint.exists() else 0, 100_000):
                  print("step", step)
                  time.sleep(0.1)  # One step of training.
                  # Carry on afterwards, since the notice may be withdrawn.
                  if (evict_at := notice.read_text()) and evict_at != saved_for:
                      checkpoint.write_text(str(step + 1))
                      saved_for = evict_at
                      print("saved, to be evicted at", evict_at)
          volumeMounts: [{name: notice, mountPath: /notice}, {name: state, mountPath: /state}]
      volumes:
        - name: notice
          downwardAPI:
            items:
              - path: evict-at
                fieldRef: {fieldPath: "metadata.annotations['inference.llmkube.dev/evict-at']"}
        # Use a PersistentVolumeClaim here, so that the next pod finds the checkpoint.
        - {name: state, emptyDir: {}}
