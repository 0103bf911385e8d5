{{- $settings := include "protodns.settings" . | fromJson -}}
{{- $api := .Values.apiServer -}}
{{- if and .Values.hostNetwork (hasSuffix (printf ":%d" (int .Values.port)) $settings.agentListen) -}}
{{- fail "port is also that of config.agent.listen, and both run on one host; change one of them" -}}
{{- end -}}
{{- if and (eq $api.host "127.0.0.1") (not (and .Values.hostNetwork .Values.controlPlaneOnly)) -}}
{{- fail "127.0.0.1 is an API server only on a control-plane node's network; set apiServer.host to service or to an address" -}}
{{- end -}}
{{- if .Values.checkConfig -}}
{{- include "protodns.requireFiles" . -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "protodns.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "protodns.labels" . | nindent 4 }}
spec:
  replicas: {{ include "protodns.replicas" . }}
  strategy:
    {{- if $settings.leaderElection }}
    type: RollingUpdate
    # An extra pod might find no node with the port free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "protodns.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "protodns.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "protodns.configText" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "protodns.serviceAccount" . }}
      {{- include "protodns.podSpec" . | nindent 6 }}
      affinity:
        {{- if .Values.controlPlaneOnly }}
        {{- include "protodns.nodeAffinity" . | nindent 8 }}
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "protodns.selector" . | nindent 18 }}
      {{- if .Values.checkConfig }}
      initContainers:
        {{- include "protodns.checkContainer" . | nindent 8 }}
      {{- end }}
      containers:
        - name: controller
          {{- include "protodns.container" . | nindent 10 }}
          args:
            - controller
            - --config=/etc/protodns/config.yaml
            - --listen=:{{ int .Values.port }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # For commands such as `kubectl exec POD -- protodns plan`.
            - {name: PROTODNS_CONFIG, value: /etc/protodns/config.yaml}
            {{- if ne $api.host "service" }}
            - name: KUBERNETES_SERVICE_HOST
              {{- if eq $api.host "node" }}
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
              {{- else }}
              value: {{ quote $api.host }}
              {{- end }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ $api.port | default $settings.apiPort | int | quote }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        {{- include "protodns.volumes" (list . (include "protodns.name" .)) | nindent 8 }}
