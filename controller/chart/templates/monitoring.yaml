{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "protodns.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "protodns.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "protodns.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if (.Values.grafanaDashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "protodns.metadata" (list . .Values.grafanaDashboard.labels "-dashboard") | nindent 2 }}
data:
  {{- dict "protodns.json" (.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
