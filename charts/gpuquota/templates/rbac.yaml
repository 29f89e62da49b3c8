apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuquota.metadata" dict | nindent 2 }}
{{- range .Files.Get "generated/rbac.yaml" | fromYamlArray }}
---
{{ toYaml . }}
{{- end }}
