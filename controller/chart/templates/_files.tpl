{{/* Fails for a path in the config that nothing in the pod can provide. */}}
{{- define "protodns.requireFiles" -}}
{{- $config := include "protodns.configText" . | fromYaml -}}
{{- $sections := dict "bootstrap.api" (($config.bootstrap | default dict).api | default dict) -}}
{{- $providers := $config.providers | default list -}}
{{- range $index, $provider := ternary $providers (list $providers) (kindIs "slice" $providers) -}}
{{- $_ := set $sections (printf "providers[%d]" $index) $provider -}}
{{- end -}}
{{- $mounts := list -}}
{{- range .Values.extraVolumeMounts -}}
{{- $mounts = append $mounts .mountPath -}}
{{- end -}}
{{/* The image has CAs, and Kubernetes and the clouds' webhooks mount tokens. */}}
{{- $readable := concat $mounts (list "/etc/protodns/ca.crt" "/etc/ssl" "/var/run/secrets" "/run/secrets") -}}
{{- if .Values.secrets -}}
{{- $readable = append $readable "/etc/protodns" -}}
{{- end -}}
{{- range $where, $section := $sections -}}
{{- if kindIs "map" $section -}}
{{- range $key, $path := $section -}}
{{- if and (hasSuffix "File" $key) $path (not (include "protodns.isUnder" (list $path $readable))) -}}
{{- fail (printf "config.%s.%s is %v, and nothing puts that file into the pod; give a name without a directory and list its Secret in 'secrets', or mount it with extraVolumes and extraVolumeMounts" $where $key $path) -}}
{{- end -}}
{{- end -}}
{{- $directory := $section.directory | default "zones" -}}
{{- if and (eq (toString $section.type | lower) "zonefile") (not (include "protodns.isUnder" (list $directory (append $mounts "/tmp")))) -}}
{{- fail (printf "config.%s.directory is %v, which the pod cannot write; mount it with extraVolumes and extraVolumeMounts" $where $directory) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a path of the config and a list of directories. Not empty if it is in one of them. */}}
{{- define "protodns.isUnder" -}}
{{- $path := first . | toString | trim -}}
{{- $path = ternary $path (printf "/etc/protodns/%s" $path) (isAbs $path) | clean -}}
{{- range last . -}}
{{- if hasPrefix (printf "%s/" (clean (toString .))) (printf "%s/" $path) }}yes{{ end -}}
{{- end -}}
{{- end -}}
