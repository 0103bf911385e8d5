{{- /* Helm runs these before it changes anything, so a bad config replaces no pod and no ConfigMap. */ -}}
{{- if and .Values.checkConfig .Release.IsUpgrade }}
{{- $name := printf "%s-check" (include "protodns.name" . | trunc 57 | trimSuffix "-") }}
{{- $account := include "protodns.serviceAccount" . }}
{{- range $weight, $kind := list "ConfigMap" "Job" }}
---
apiVersion: {{ ternary "batch/v1" "v1" (eq $kind "Job") }}
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "protodns.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: {{ quote $weight }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- if eq $kind "ConfigMap" }}
data:
  {{- dict "config.yaml" (include "protodns.configText" $) | toYaml | nindent 2 }}
{{- else }}
spec:
  backoffLimit: 0
  # A pod whose Secret or image is missing never starts, and so never fails.
  activeDeadlineSeconds: 240
  template:
    metadata:
      # Not the controller's labels: its anti-affinity and its disruption budget select by those.
      labels:
        {{- merge (dict "app.kubernetes.io/name" "protodns-check") ($.Values.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- /* It may carry pull secrets, but this upgrade may be the one that creates it. */}}
      {{- if or (not $.Values.serviceAccount.create) (lookup "v1" "ServiceAccount" $.Release.Namespace $account) }}
      serviceAccountName: {{ $account }}
      {{- end }}
      {{- include "protodns.podSpec" $ | nindent 6 }}
      {{- if $.Values.controlPlaneOnly }}
      affinity:
        {{- include "protodns.nodeAffinity" $ | nindent 8 }}
      {{- end }}
      containers:
        {{- include "protodns.checkContainer" $ | nindent 8 }}
      volumes:
        {{- include "protodns.volumes" (list $ $name) | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}
