{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" }}
{{- range .Files.Get "generated/crds.yaml" | fromYamlArray }}
{{- if $.Values.crds.keep }}
{{- $_ := set .metadata "annotations" $keep }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
