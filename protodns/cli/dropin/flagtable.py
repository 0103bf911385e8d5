"""The releases 0.14 to 0.22 of external-dns: how they differ, and what becomes of each flag."""

import re
from typing import Literal

from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.text import quoted

Support = Literal["supported", "not needed", "refused"]
# The minor version of a release 0.x.
OLDEST, NEWEST = 14, 22
RELEASE_VARIABLE = "PROTODNS_REPLACES"
# The last release that did each thing.
LAST_WITH_IPV4_ALIASES = 15
LAST_WITH_UNTYPED_MARKERS = LAST_WITH_ENDPOINTS = 17
LAST_WITH_CNAME_MARKERS = LAST_WITH_DEFAULT_POLICY = LAST_WITH_ALPHA_PREFIX = 21
SHIPPED_BY_KOPS = 14
PREFIX, ALPHA_PREFIX = "external-dns.kubernetes.io/", "external-dns.alpha.kubernetes.io/"


class Releases(Struct, frozen=True):
    """The minor versions that it may have been, and the evidence that narrowed them."""

    first: int = OLDEST
    last: int = NEWEST
    evidence: tuple[str, ...] = ()
    # Somebody named the release, so nothing is inferred.
    is_stated: bool = False
    # That of its annotations, if it is known.
    prefix: str = ""

    def narrowed(self, evidence: str, first: int = OLDEST, last: int = NEWEST) -> "Releases":
        """Evidence that contradicts the earlier, stronger evidence is ignored."""
        first, last = max(first, self.first), min(last, self.last)
        if first > last or (first, last) == (self.first, self.last):
            return self
        return Releases(first, last, tuple(dict.fromkeys((*self.evidence, evidence))))

    def judged(self, evidence: str, last_with: int, *, has_it: bool) -> "Releases":
        """Narrowed by whether it has something that the releases after `last_with` lack."""
        first, last = (OLDEST, last_with) if has_it else (last_with + 1, NEWEST)
        return self.narrowed(evidence, first, last)

    def __str__(self) -> str:
        because = f"judging by {' and '.join(self.evidence)}" if self.evidence else "the newest"
        return f"0.{self.last}" if self.is_stated else f"0.{self.last}, {because}"


def stated(major: int, minor: int) -> Releases:
    release = NEWEST if major else min(max(minor, OLDEST), NEWEST)
    prefix = PREFIX if release > LAST_WITH_ALPHA_PREFIX else ALPHA_PREFIX
    return Releases(release, release, is_stated=True, prefix=prefix)


def parse_release(text: str, where: str) -> Releases:
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,3})(\.[0-9]+)?", text.strip())
    if not match:
        raise InvalidInput(f"{where}: {quoted(text)} is not a release; write it like 0.{OLDEST}")
    version = int(match[1]), int(match[2])
    if version < (0, OLDEST):
        # YAML reads 0.20 as the number 0.2, and the wrong release would delete names.
        raise InvalidInput(
            f"{where}: {quoted(text)} is older than any external-dns that protodns knows; "
            f'write 0.{OLDEST} to answer as the oldest, or put "0.20" in quotes if it lost its zero'
        )
    return stated(*version)


class Flag(Struct, frozen=True):
    support: Support
    # The setting that it becomes, why it is not needed, or what to do instead.
    note: str
    is_switch: bool
    # The first and last release that takes it.
    since: int
    until: int


# Flags that give one setting of `controller` their value, by the value's type.
TEXTS = {
    "annotation-filter": "annotationFilter",
    "compatibility": "compatibility",
    "gateway-label-filter": "gatewayLabelFilter",
    "gateway-name": "gatewayName",
    "gateway-namespace": "gatewayNamespace",
    "label-filter": "labelFilter",
    "min-event-sync-interval": "minEventSyncInterval",
    "openshift-router-name": "openshiftRouterName",
    "pod-source-domain": "podDomain",
}
LISTS = {
    "default-targets": "defaultTargets",
    "exclude-target-net": "excludeTargetNetworks",
    "fqdn-target-template": "nameTargetTemplates",
    "fqdn-template": "nameTemplates",
    "ingress-class": "ingressClasses",
    "namespace": "namespaces",
    "nat64-networks": "nat64Networks",
    "service-type-filter": "serviceTypes",
    "target-net-filter": "targetNetworks",
    "target-template": "targetTemplates",
}
SWITCHES = {
    "always-publish-not-ready-addresses": "publishNotReadyAddresses",
    "combine-fqdn-annotation": "combineTemplates",
    "publish-host-ip": "publishHostIp",
    "publish-internal-services": "publishInternalServices",
    "resolve-service-load-balancer-hostname": "resolveLoadBalancers",
}
# These switch their setting off.
OPPOSITES = {
    "ignore-hostname-annotation": "hostnameAnnotations",
    "ignore-ingress-rules-spec": "ingressRuleHosts",
    "ignore-ingress-tls-spec": "ingressTlsHosts",
}

_SUPPORTED = {
    **{f"`controller.{to}`": name for name, to in (TEXTS | LISTS | SWITCHES | OPPOSITES).items()},
    "`controller.annotationPrefixes`": "annotation-prefix",
    "`controller.createPtr`": "create-ptr rfc2136-create-ptr",
    "`controller.customResources`": "skipper-routegroup-groupversion unstructured-resource",
    "`controller.defaultTtl`": "min-ttl",
    "`controller.dnsEndpointApiVersion`, `dnsEndpointKind`": "crd-source-apiversion "
    "crd-source-kind",
    "`controller.excludeUnschedulable`": "exclude-unschedulable",
    "`controller.exposeInternalIpv6`": "expose-internal-ipv6",
    "`controller.forceDefaultTargets`": "force-default-targets",
    "`controller.hostNetworkPodsOnly`": "ignore-non-host-network-pods",
    "`controller.interval`, which is the longest of them": "interval provider-cache-time "
    "txt-cache-interval",
    "`controller.listen`": "metrics-address",
    "`controller.listenerSets`": "gateway-listener-sets",
    "`controller.minTtl`": "rfc2136-min-ttl",
    "`controller.policy`": "policy",
    "`controller.policy` is at most `upsert-only` without it": "rfc2136-axfr rfc2136-tsig-axfr",
    "`controller.recordTypes`": "exclude-record-types managed-record-types",
    "`controller.sources`; not `ambassador-host`, `connector`, `fake` or `gloo-proxy`": "source",
    "`controller.traefikGroups`": "traefik-disable-legacy traefik-disable-new "
    "traefik-enable-legacy",
    "`excludeDomains`": "exclude-domains",
    "`excludePattern`": "regex-domain-exclusion",
    "`includeDomains`": "domain-filter",
    "`includePattern`": "regex-domain-filter",
    "`ownerId`": "txt-owner-id",
    "`txt`, or `noop` as `registry.markers: false`": "registry",
    "`registry.externalDns`": "txt-new-format-only txt-prefix txt-suffix txt-wildcard-replacement",
    "`registry.takeOverFrom`": "migrate-from-txt-owner",
    "`providers`: `aws`, `azure`, `azure-private-dns`, `cloudflare`, `coredns`, `google`, "
    "`rfc2136` or `webhook`": "provider",
    "The provider's `zones`": "rfc2136-zone zone-id-filter zone-name-filter",
    "A setting of `route53`": "aws-assume-role aws-assume-role-external-id aws-batch-change-size "
    "aws-evaluate-target-health aws-prefer-cname aws-profile aws-zone-match-parent aws-zone-tags "
    "aws-zone-type prefer-alias",
    "A setting of `azure`": "azure-config-file azure-resource-group azure-subscription-id "
    "azure-user-assigned-identity-client-id",
    "A setting of `cloudflare`": "cloudflare-proxied cloudflare-record-comment",
    "A setting of `coredns`": "coredns-prefix",
    "A setting of `google-clouddns`": "google-project google-zone-visibility",
    "A setting of `rfc2136`": "rfc2136-host rfc2136-insecure rfc2136-port rfc2136-skip-tls-verify "
    "rfc2136-tsig-keyname rfc2136-tsig-secret rfc2136-tsig-secret-alg rfc2136-use-tls tls-ca "
    "tls-client-cert tls-client-cert-key",
    "A setting of `webhook`": "webhook-provider-read-timeout webhook-provider-url "
    "webhook-provider-write-timeout",
    "An option of the command": "aws-zones-cache-duration azure-zones-cache-duration dry-run "
    "events-emit kubeconfig log-format log-level once server",
}
_NOT_NEEDED = {
    "protodns sizes, paces and retries its own requests": "aws-api-retries "
    "aws-batch-change-interval aws-batch-change-size-bytes aws-batch-change-size-values "
    "azure-maxretries-count batch-change-interval batch-change-size "
    "cloudflare-dns-records-per-page google-batch-change-interval google-batch-change-size "
    "kube-api-burst kube-api-qps kube-api-request-timeout request-timeout "
    "rfc2136-batch-change-size",
    "protodns always follows changes as they happen": "events listen-endpoint-events",
    "The servers are tried in order": "rfc2136-load-balancing-strategy",
    "It matters only with a flag, source or registry that is refused": "aws-sd-create-tag "
    "aws-sd-service-cleanup cf-api-endpoint cf-password cf-username "
    "cloudflare-custom-hostnames-certificate-authority "
    "cloudflare-custom-hostnames-min-tls-version connector-source-server crd-registry-namespace "
    "dynamodb-region dynamodb-table gloo-namespace rfc2136-kerberos-password "
    "rfc2136-kerberos-realm rfc2136-kerberos-username webhook-provider-idle-timeout "
    "webhook-provider-max-body-size webhook-provider-read-header-timeout",
    "It matters only with a provider that is refused; run that one as a webhook": """
    akamai-access-token akamai-client-secret akamai-client-token akamai-edgerc-path
    akamai-edgerc-section akamai-serviceconsumerdomain alibaba-cloud-config-file
    alibaba-cloud-zone-type bluecat-config-file bluecat-dns-configuration bluecat-dns-deploy-type
    bluecat-dns-server-name bluecat-dns-view bluecat-gateway-host bluecat-root-zone
    bluecat-skip-tls-verify digitalocean-api-page-size dyn-customer-name dyn-min-ttl dyn-password
    dyn-username exoscale-apienv exoscale-apikey exoscale-apisecret exoscale-apizone
    exoscale-zones-cache-duration godaddy-api-key godaddy-api-ote godaddy-api-secret
    godaddy-api-ttl ibmcloud-config-file ibmcloud-proxied infoblox-cache-duration
    infoblox-create-ptr infoblox-fqdn-regex infoblox-grid-host infoblox-max-results
    infoblox-name-regex infoblox-ssl-verify infoblox-view infoblox-wapi-password infoblox-wapi-port
    infoblox-wapi-username infoblox-wapi-version inmemory-zone ns1-endpoint ns1-ignoressl
    ns1-min-ttl oci-auth-instance-principal oci-compartment-ocid oci-config-file oci-zone-scope
    oci-zones-cache-duration ovh-api-rate-limit ovh-enable-cname-relative ovh-endpoint pdns-api-key
    pdns-server pdns-server-id pdns-skip-tls-verify pihole-api-version pihole-password
    pihole-server pihole-tls-skip-verify plural-cluster plural-provider rcodezero-txt-encrypt
    tencent-cloud-config-file tencent-cloud-zone-type transip-account transip-keyfile""",
}
_REFUSED = {
    "protodns writes only DNS records; manage these with Cloudflare's own tools": (
        "cloudflare-custom-hostnames cloudflare-region-key cloudflare-regional-services"
    ),
    "protodns keeps ownership in TXT records, not in etcd's keys; use the txt registry": (
        "coredns-strictly-owned"
    ),
    "protodns has no Kerberos; use a TSIG key, or external-dns as a webhook": "rfc2136-gss-tsig",
    "protodns cannot read encrypted markers; remove the flag, and then run the 'protodns adopt' "
    "that 'protodns plan' prints": ("txt-encrypt-aes-key txt-encrypt-enabled"),
    "protodns is a webhook's client; keep external-dns's image for this container": (
        "webhook-server"
    ),
}
_OTHER_SWITCHES = """
    aws-evaluate-target-health aws-prefer-cname aws-sd-service-cleanup aws-zone-match-parent
    bluecat-skip-tls-verify cloudflare-custom-hostnames cloudflare-proxied
    cloudflare-regional-services coredns-strictly-owned create-ptr dry-run events
    exclude-unschedulable expose-internal-ipv6 force-default-targets gateway-listener-sets
    godaddy-api-ote ibmcloud-proxied ignore-non-host-network-pods infoblox-create-ptr
    infoblox-ssl-verify listen-endpoint-events ns1-ignoressl oci-auth-instance-principal once
    ovh-enable-cname-relative pdns-skip-tls-verify pihole-tls-skip-verify prefer-alias
    rcodezero-txt-encrypt rfc2136-axfr rfc2136-create-ptr
    rfc2136-gss-tsig rfc2136-insecure rfc2136-skip-tls-verify rfc2136-tsig-axfr rfc2136-use-tls
    traefik-disable-legacy traefik-disable-new traefik-enable-legacy txt-encrypt-enabled
    txt-new-format-only webhook-server"""
# Only flags that can be in effect here tell a release.
_SINCE = {
    15: "aws-profile azure-zones-cache-duration nat64-networks provider-cache-time "
    "rfc2136-create-ptr",
    16: "gateway-name ignore-non-host-network-pods listen-endpoint-events pod-source-domain "
    "rfc2136-load-balancing-strategy txt-new-format-only",
    17: "exclude-unschedulable expose-internal-ipv6",
    18: "azure-maxretries-count cloudflare-record-comment force-default-targets",
    19: "events-emit traefik-enable-legacy",
    20: "annotation-prefix migrate-from-txt-owner",
    21: "batch-change-interval batch-change-size create-ptr fqdn-target-template "
    "gateway-listener-sets kube-api-burst kube-api-qps kube-api-request-timeout min-ttl "
    "prefer-alias target-template unstructured-resource",
    22: "rfc2136-axfr",
}
_UNTIL = {17: "txt-new-format-only", 18: "traefik-disable-legacy", 20: "rfc2136-create-ptr"}


def _table() -> dict[str, Flag]:
    switches = {*_OTHER_SWITCHES.split(), *SWITCHES, *OPPOSITES}
    since = {name: release for release, names in _SINCE.items() for name in names.split()}
    until = {name: release for release, names in _UNTIL.items() for name in names.split()}
    groups: dict[Support, dict[str, str]] = {
        "supported": _SUPPORTED,
        "not needed": _NOT_NEEDED,
        "refused": _REFUSED,
    }
    return {
        name: Flag(
            support, note, name in switches, since.get(name, OLDEST), until.get(name, NEWEST)
        )
        for support, group in groups.items()
        for note, names in group.items()
        for name in names.split()
    }


FLAGS = dict(sorted(_table().items()))
