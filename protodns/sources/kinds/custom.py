"""Any resource that `controller.customResources` lists, read through templates."""

import re
from functools import partial
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.controller import ControllerSettings, CustomResource
from protodns.sources.annotations import OWN_PREFIX, Annotations
from protodns.sources.declaration import Cluster, Kind, TemplateRules
from protodns.sources.hostspec import HostSpec, Specs, Targets
from protodns.sources.objects import KubeObject, Metadata, Templated
from protodns.sources.rules import Rules
from protodns.sources.templated import entries, templated_targets

# They depend on the config, so the catalog adds them with `kind_of`.
KINDS: list[Kind] = []


class _Preset(Struct, frozen=True):
    hosts: str = ""
    targets: str = ""
    # How the controller's own templates apply. None if they do not.
    templates: TemplateRules | None = None
    # The only annotations of external-dns that count. Default: all.
    annotations: tuple[str, ...] = ()
    # Its name in external-dns's markers. Default: its kind in lower case.
    resource: str = ""
    # Whether no annotation can publish an object that has no address of its own.
    needs_address: bool = False


def _balancer(field: str) -> str:
    return "{{range .Status.loadBalancer." + field + '}}{{or .ip .hostname ""}},{{end}}'


def _f5(source: str, hosts: str) -> _Preset:
    assigned = '{{$ip := or .Status.vsAddress "none"}}{{if ne (toLower $ip) "none"}}'
    return _Preset(
        hosts,
        assigned + "{{or .Spec.virtualServerAddress $ip}}{{end}}",
        TemplateRules(source, pairs=True, own_targets=False),
        ("controller", "target", "ttl"),
        source,
        needs_address=True,
    )


_ALL_TEMPLATES = TemplateRules("unstructured", pairs=True, own_targets=False, annotations=None)
_PRESETS = {
    None: _Preset(templates=_ALL_TEMPLATES),
    "unstructured": _Preset(
        templates=_ALL_TEMPLATES, annotations=("controller", "hostname", "target", "ttl")
    ),
    "kong-tcpingress": _Preset(
        '{{range .Spec.rules}}{{or .host ""}},{{end}}', _balancer("ingress")
    ),
    "skipper-routegroup": _Preset(
        "{{range .Spec.hosts}}{{.}},{{end}}",
        _balancer("routeGroup"),
        TemplateRules("skipper-routegroup"),
    ),
    "f5-virtualserver": _f5(
        "f5-virtualserver", '{{or .Spec.host ""}},{{range .Spec.hostAliases}}{{.}},{{end}}'
    ),
    "f5-transportserver": _f5("f5-transportserver", '{{or .Spec.host ""}}'),
}


def kind_of(entry: CustomResource) -> Kind:
    plural, version, *group = entry.resource.split(".")
    preset = _PRESETS[entry.preset]
    targets = entry.targets or (preset.targets,)
    singular = entry.kind or _singular(plural)
    return Kind(
        entry.name,
        f"{'.'.join(group)}/{version}",
        plural,
        KubeObject,
        kind=singular,
        namespaced=entry.namespaced,
        # A resource's name may be longer than a code, and may hold hyphens.
        code=f"custom{sha256(entry.name.encode()).hexdigest()[:8]}:",
        resource=preset.resource or singular.lower(),
        read=partial(_read, preset, any(targets)),
        transform=partial(_transform, preset.annotations) if preset.annotations else None,
        templates=preset.templates,
        own_templates=(entry.hosts or (preset.hosts,), targets),
        why_off=partial(_why_off, entry.name),
    )


def _singular(plural: str) -> str:
    if plural.endswith("ies"):
        return plural[:-3] + "y"
    return re.sub("((?<=ss)|(?<=ch)|(?<=sh)|(?<=x))es$|s$", "", plural)


def _why_off(name: str, settings: ControllerSettings) -> str:
    listed = any(entry.name == name for entry in settings.custom_resources)
    return "" if listed else f"controller.customResources lacks {name}"


def _read(
    preset: _Preset, has_targets: bool, obj: KubeObject, annotations: Annotations, cluster: Cluster
) -> Specs:
    made = obj.metadata.templated or Templated()

    def targets() -> Targets:
        if has_targets:
            return templated_targets(made.addresses, cluster.rules)
        return Targets(skip_reason="it has no target annotation, and its resource no `targets`")

    overridable = bool(made.addresses) or not preset.needs_address
    for hosts, dialect, view in annotations.all_hosts(entries(made.hosts)):
        yield HostSpec(hosts, targets, dialect, view, takes_target=overridable)


def _transform(
    keys: tuple[str, ...], obj: KubeObject, metadata: Metadata, rules: Rules
) -> KubeObject:
    kept = {
        key: value
        for key, value in metadata.annotations.items()
        if key.startswith(OWN_PREFIX) or key.rpartition("/")[2] in keys
    }
    return KubeObject(replace(metadata, annotations=kept))
