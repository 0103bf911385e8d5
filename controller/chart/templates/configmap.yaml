apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "protodns.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "protodns.labels" . | nindent 4 }}
data:
  {{- dict "config.yaml" (include "protodns.configText" .) | toYaml | nindent 2 }}
