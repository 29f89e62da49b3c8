apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuquota.metadata" dict | nindent 2 }}
  annotations: {{- .Files.Get "generated/config-annotations.yaml" | fromYaml | toYaml | nindent 4 }}
data:
  config.yaml: {{ include "gpuquota.config" . | quote }}
  {{- with .Values.webhookURL }}
  webhookURL: {{ trimSuffix "/" . | quote }}
  {{- end }}
