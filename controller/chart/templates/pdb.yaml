{{- if gt (include "protodns.replicas" . | int) 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "protodns.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "protodns.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # An outage of the DNS provider must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "protodns.selector" . | nindent 6 }}
{{- end }}
