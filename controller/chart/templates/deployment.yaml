{{- $settings := include "protodns.settings" . | fromJson -}}
{{- $api := .Values.apiServer -}}
{{- if and .Values.hostNetwork (hasSuffix (printf ":%d" (int .Values.port)) $settings.agentListen) -}}
{{- fail "port is also that of config.agent.listen, and both run on one host; change one of them" -}}
{{- end -}}
{{- if and (eq $api.host "127.0.0.1") (not (and .Values.hostNetwork .Values.controlPlaneOnly)) -}}
{{- fail "127.0.0.1 is an API server only on a control-plane node's network; set apiServer.host to service or to an address" -}}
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
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- pick .Values "hostNetwork" "dnsPolicy" "priorityClassName" "tolerations" | toYaml | nindent 6 }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- if .Values.controlPlaneOnly }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "protodns.selector" . | nindent 18 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- $image := .Values.image }}
          image: "{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [protodns]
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
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/protodns, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # One directory, so that relative paths in the config mean what they mean on a host.
        - name: config
          projected:
            sources:
              - configMap: {name: kube-root-ca.crt, optional: true}
              - configMap: {name: {{ include "protodns.name" . }}}
              {{- range .Values.secrets }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        - name: tmp
          emptyDir: {sizeLimit: 16Mi}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
