"""Templates and the sources for proxies' CRDs, on a real API server and judged by DNS answers."""

from tests.e2e.controller_kit import ZONE, Monitored, expect, reading
from tests.e2e.operator_kit import Operator
from tests.lab import eventually
from tests.lab.objects import custom_resource_definition, load_balancer_status, service

KONG = "configuration.konghq.com/v1beta1/TCPIngress"
DEFINITIONS = [
    ("traefik.io", "IngressRoute", "ingressroutes", "v1alpha1"),
    ("projectcontour.io", "HTTPProxy", "httpproxies", "v1"),
    ("route.openshift.io", "Route", "routes", "v1"),
    ("configuration.konghq.com", "TCPIngress", "tcpingresses", "v1beta1"),
]
CONTROLLER = {
    "sources": ["service", "traefik", "contour", "openshift", "custom"],
    "annotations": ["external-dns"],
    "minEventSyncInterval": "50ms",
    "nameTemplates": '{{if eq .Kind "Service"}}{{.Name}}.{{.Namespace}}.example.com{{end}}',
    "customResources": [
        {"resource": "tcpingresses.v1beta1.configuration.konghq.com", "preset": "kong-tcpingress"},
        {
            "resource": "configmaps.v1",
            "hosts": "{{with .Object.data.host}}{{slice . 0 3}}.{{$.Kind}}.example.com{{end}}",
            "targets": "{{.Object.data.ip}}",
        },
    ],
}
OBJECTS = """
apiVersion: traefik.io/v1alpha1
kind: IngressRoute
metadata: {name: t, namespace: default, annotations: {protodns.io/target-ref: Service/lb}}
spec: {routes: [{match: "Host(`traefik.example.com`)"}]}
---
apiVersion: projectcontour.io/v1
kind: HTTPProxy
metadata: {name: c, namespace: default}
spec: {virtualhost: {fqdn: contour.example.com}}
status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: r, namespace: default}
status:
  ingress:
    - host: route.example.com
      routerCanonicalHostname: router.example.net
      conditions: [{type: Admitted, status: "True"}]
---
apiVersion: configuration.konghq.com/v1beta1
kind: TCPIngress
metadata: {name: k, namespace: default}
spec: {rules: [{host: kong.example.com}]}
status: {loadBalancer: {ingress: [{ip: 192.0.2.3}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: m, namespace: default}
data: {host: map, ip: 192.0.2.4}
"""


def test_from_objects_to_answers_and_back(lab, kube):
    bind = lab.bind([ZONE])
    kube.apply(*(custom_resource_definition(*one) for one in DEFINITIONS))
    kube.apply(service("lb", "192.0.2.1"), OBJECTS)
    controller = Monitored(lab, bind, kube.kubeconfig(), **CONTROLLER).wait_ready()
    expect(bind, "lb.default", ["192.0.2.1"])
    expect(bind, "traefik", ["192.0.2.1"])
    expect(bind, "contour", ["192.0.2.2"])
    expect(bind, "route", ["router.example.net."], "CNAME")
    expect(bind, "kong", ["192.0.2.3"])
    expect(bind, "map.configmap", ["192.0.2.4"])

    # A host too short to slice fails the template for this object alone.
    kube.patch("ConfigMap", "m", {"data": {"host": "x"}})
    [event] = eventually(lambda: kube.list("Event", fieldSelector="reason=TemplateFailed"))
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("ConfigMap", "m")
    kube.patch_status(KONG, "k", load_balancer_status("192.0.2.33"))
    expect(bind, "kong", ["192.0.2.33"])
    assert bind.dig(f"map.configmap.{ZONE}") == ["192.0.2.4"]

    operator = Operator(lab, bind.provider(), kube, controller=CONTROLLER)
    [asker] = operator.json("explain", f"kong.{ZONE}")["objects"]
    assert asker["source"] == "tcpingresses.configuration.konghq.com/default/k"
    assert "ClusterIP" in operator.json("explain", f"kubernetes.default.{ZONE}")["message"]

    limited = kube.as_account("limited", rules=[reading("services", "nodes", "routes")])
    checks = operator.json("doctor", "--kubeconfig", limited.kubeconfig(), status=1)["checks"]
    failed = " ".join(check["message"] for check in checks if check["result"] == "failed")
    assert all(r in failed for r in ("ingressroutes", "httpproxies", "tcpingresses", "configmaps"))
    assert "route.openshift.io" not in failed

    kube.delete(KONG, "k")
    kube.delete("ConfigMap", "m")
    expect(bind, "kong", [])
    expect(bind, "map.configmap", [])
    assert "Traceback" not in controller.process.output
