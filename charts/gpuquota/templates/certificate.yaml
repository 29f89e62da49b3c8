{{- if .Values.certManager.enabled }}
{{- if .Values.webhookURL }}
{{- fail "certManager.enabled is for a manager in the cluster; with webhookURL, set certificateDirectory in its config" }}
{{- end }}
{{- if not .Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "gpuquota.metadata" (dict "name" "gpuquota-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "gpuquota.metadata" (dict "name" "gpuquota-issuer") | nindent 2 }}
spec:
  isCA: true
  commonName: gpuquota CA
  secretName: gpuquota-issuer
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpuquota-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "gpuquota.metadata" dict | nindent 2 }}
spec:
  ca: {secretName: gpuquota-issuer}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "gpuquota.metadata" dict | nindent 2 }}
spec:
  secretName: gpuquota-tls
  dnsNames: [gpuquota.gpuquota-system.svc]
  issuerRef: {{- toYaml (.Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "gpuquota")) | nindent 4 }}
{{- end }}
