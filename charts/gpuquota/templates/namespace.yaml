{{- if ne .Release.Namespace "gpuquota-system" }}
apiVersion: v1
kind: Namespace
metadata:
  name: gpuquota-system
  labels:
    app.kubernetes.io/name: gpuquota
  annotations:
    # It may hold quotas, and the clean-up runs in it.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false
{{- end }}
