# Generated from protodns/sources/kinds by `make manifest`. A grant is made if `for` lists one of
# controller.sources or rbac.targetKinds. `withExternalDns` counts when that dialect is read.
clusterScopedSources: [node]
grants:
- resource: dnsendpoints
  group: externaldns.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [dnsendpoint]
- resource: dnsendpoints/status
  group: externaldns.k8s.io
  namespaced: true
  verbs: [patch]
  for: [dnsendpoint]
- resource: httproutes
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: grpcroutes
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: tlsroutes
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: tcproutes
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: udproutes
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: gateways
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway, istio, Gateway]
- resource: listenersets
  group: gateway.networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [gateway]
- resource: namespaces
  group: ''
  namespaced: false
  verbs: [list, watch]
  for: [gateway]
- resource: ingresses
  group: networking.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [ingress, istio, Ingress]
- resource: gateways
  group: networking.istio.io
  namespaced: true
  verbs: [list, watch]
  for: [istio]
- resource: virtualservices
  group: networking.istio.io
  namespaced: true
  verbs: [list, watch]
  for: [istio]
- resource: nodes
  group: ''
  namespaced: false
  verbs: [list, watch]
  for: [istio, node, pod, service, Service]
- resource: pods
  group: ''
  namespaced: true
  verbs: [list, watch]
  for: [pod]
  withExternalDns: [istio, service, Service]
- resource: services
  group: ''
  namespaced: true
  verbs: [list, watch]
  for: [istio, service, Service]
- resource: endpointslices
  group: discovery.k8s.io
  namespaced: true
  verbs: [list, watch]
  for: [istio, service, Service]
