{{/*
Every grant, as a YAML list of {in, group, resources, verbs}. `in` lists namespaces, where *
stands for the whole cluster. Without `verbs` the resources are listed and watched.
*/}}
{{- define "protodns.grants" -}}
{{- $settings := include "protodns.settings" . | fromJson -}}
{{- $sources := $settings.sources -}}
{{- $targets := .Values.rbac.targetKinds | default list -}}
{{- $scope := $settings.namespaces | default (list "*") | toJson -}}
{{- $services := or (has "service" $sources) (has "istio" $sources) (has "Service" $targets) -}}
{{- $externalDns := or (has "external-dns" $settings.annotations) $settings.annotationPrefixes -}}

{{- if or (has "pod" $sources) $settings.bootstrap (and $services $externalDns) }}
- {in: {{ $scope }}, group: "", resources: [pods]}
{{- end }}
{{- if $services }}
- {in: {{ $scope }}, group: "", resources: [services]}
- {in: {{ $scope }}, group: discovery.k8s.io, resources: [endpointslices]}
{{- end }}
{{- if or $services $settings.bootstrap (has "pod" $sources) (has "node" $sources) }}
- {in: ["*"], group: "", resources: [nodes]}
{{- end }}
{{- if or (has "ingress" $sources) (has "istio" $sources) (has "Ingress" $targets) }}
- {in: {{ $scope }}, group: networking.k8s.io, resources: [ingresses]}
{{- end }}
{{- if has "dnsendpoint" $sources }}
- {in: {{ $scope }}, group: externaldns.k8s.io, resources: [dnsendpoints]}
- {in: {{ $scope }}, group: externaldns.k8s.io, resources: [dnsendpoints/status], verbs: [patch]}
{{- end }}
{{- if has "gateway" $sources }}
- in: {{ $scope }}
  group: gateway.networking.k8s.io
  resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes]
- {in: ["*"], group: "", resources: [namespaces]}
{{- else if or (has "istio" $sources) (has "Gateway" $targets) }}
- {in: {{ $scope }}, group: gateway.networking.k8s.io, resources: [gateways]}
{{- end }}
{{- if has "istio" $sources }}
- {in: {{ $scope }}, group: networking.istio.io, resources: [gateways, virtualservices]}
{{- end }}

{{- if and $settings.bootstrap $settings.namespaces }}
- {in: [kube-system], group: "", resources: [pods]}
{{- end }}
{{- if and $settings.bootstrap (or $settings.namespaces (not $services)) }}
- {in: [default], group: discovery.k8s.io, resources: [endpointslices]}
{{- end }}

{{- if $settings.events }}
- {in: {{ $scope }}, group: "", resources: [events], verbs: [create]}
{{- if and $settings.namespaces $settings.bootstrap }}
- {in: [kube-system], group: "", resources: [events], verbs: [create]}
{{- end }}
{{- /* A Node's Events are kept in the default namespace. */}}
{{- if and $settings.namespaces (has "node" $sources) }}
- {in: [default], group: "", resources: [events], verbs: [create]}
{{- end }}
{{- end }}
{{- if $settings.leaderElection }}
- in: [{{ $settings.leaseNamespace | toJson }}]
  group: coordination.k8s.io
  resources: [leases]
  verbs: [get, create, update]
{{- end }}
{{- end -}}
