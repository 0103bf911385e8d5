# Generated from protodns/sources/kinds by `make manifest`. A grant is made if `for` lists one of
# controller.sources or rbac.targetKinds. `withExternalDns` counts when that dialect is read,
# and `traefikGroup` must be in controller.traefikGroups.
clusterScopedSources: [node]
grants:
- resource: httpproxies
  group: projectcontour.io
  namespaced: true
  verbs: [list, watch]
  for: [contour]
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
- resource: routes
  group: route.openshift.io
  namespaced: true
  verbs: [list, watch]
  for: [openshift]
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
- resource: endpoints
  group: ''
  namespaced: true
  verbs: [list, watch]
  for: []
  withExternalDns: [istio, service, Service]
- resource: ingressroutes
  group: traefik.io
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.io
- resource: ingressroutetcps
  group: traefik.io
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.io
- resource: ingressrouteudps
  group: traefik.io
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.io
- resource: ingressroutes
  group: traefik.containo.us
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.containo.us
- resource: ingressroutetcps
  group: traefik.containo.us
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.containo.us
- resource: ingressrouteudps
  group: traefik.containo.us
  namespaced: true
  verbs: [list, watch]
  for: [traefik]
  traefikGroup: traefik.containo.us
