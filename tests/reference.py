"""Generates docs/reference/ and the config's schema: `python -m tests.reference --write`.

Without `--write` it names the files that are stale.
"""

import argparse
import json
import socket
import sys
import textwrap
from functools import cache
from inspect import cleandoc
from tempfile import TemporaryDirectory

import click
import urllib3
from msgspec import inspect
from prometheus_client.parser import text_string_to_metric_families

from protodns.cli.dropin.flagtable import FLAGS
from protodns.cli.main import protodns
from protodns.config.loader import alternatives, scalar_name
from protodns.config.plugins import provider_sections
from protodns.config.schema import config_schema, description, spelled_default
from protodns.config.settings import Settings
from protodns.model.problems import Reason
from protodns.service.telemetry import METRICS
from tests.lab import CLUSTER, REPOSITORY, Lab, eventually, free_port
from tests.lab.kube import Kube

DOCS = REPOSITORY / "docs"
NOTICE = "Generated from the code by `make docs`."

_SETTINGS_INTRO = """\
The config is one YAML file. An unknown key is an error, and paths are relative to the file.
A blank value is an error too, wherever it could change who protodns is or what it touches.
A duration is written like `500ms`, `60s` or `1h30m`. `protodns schema` prints the
[JSON Schema](../config.schema.json), for editors and CI."""
_COMMON_SETTINGS = [
    "cluster",
    "providers",
    "ownerId",
    "includeDomains",
    "bootstrap.etcd",
    "bootstrap.api.port",
    "bootstrap.api.caFile",
    "agent.listen",
    "controller.sources",
    "controller.annotations",
    "controller.namespaceDomains",
    "controller.sharing",
]
_IMITATING_INTRO = """\
These exist to give external-dns's answers. `protodns migrate external-dns` sets them from
[its flags](external-dns-flags.md), and a config that you write yourself rarely needs one."""
# By section, or by type of provider.
_IMITATING_SETTINGS = {
    "providers[]": "parentZones",
    "route53": "allPrivateZones aliasTypes simpleHealthChecks omitFinalDot",
    "registry": "markers externalDns",
    "controller": """
        readAs compatibility aliasAnnotation hostnameAnnotations merge keepTtl ingressRuleHosts
        serviceTypes publishHostIp publishNotReadyAddresses exposeInternalIpv6 excludeUnschedulable
        hostNetworkPodsOnly podDomain routeKinds gatewayName gatewayNamespace gatewayLabelFilter
        listenerSets istioKinds dnsEndpointApiVersion dnsEndpointKind defaultTargets
        forceDefaultTargets nat64Networks createPtr resolveLoadBalancers
    """,
}
_METRICS_INTRO = """\
`/metrics` is served at `agent.listen` or `controller.listen`, with the usual `process_` metrics.
A controller that stands by has no series for providers and zones.
[controller/alerts.yaml](../../controller/alerts.yaml) has alert rules."""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |"
        for line in lines
    )


def page(title, *blocks):
    return "\n\n".join([f"# {title}", NOTICE, *blocks]) + "\n"


def code(value):
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return f"`[{', '.join(map(str, value))}]`"
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{json.dumps(value) if isinstance(value, bool) else value}`"


def option_row(option, context):
    spelling, _ = option.get_help_record(context)
    default = option.default
    shown = isinstance(default, str | int | float) and default != "" and default is not False
    return [
        code(spelling),
        "required" if option.required else code(default if shown else None),
        option.help or "",
    ]


def command_blocks(command, name, parent=None):
    context = click.Context(command, info_name=name, parent=parent)
    yield f"## {context.command_path}"
    yield "    " + " ".join([context.command_path, *command.collect_usage_pieces(context)])
    for paragraph in cleandoc(command.help or "").split("\n\n"):
        # Click's mark for a paragraph whose lines stay as they are.
        yield f"```{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
    options = [o for o in command.params if isinstance(o, click.Option) and not o.hidden]
    if options:
        yield table(["Option", "Default", "Meaning"], [option_row(o, context) for o in options])
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from command_blocks(command.get_command(context, child), child, context)


def commands_page():
    return page("Commands", *command_blocks(protodns, "protodns"))


def type_name(kind):
    match alternatives(kind):
        case [inspect.StructType(), *_]:
            return "section"
        case [inspect.VarTupleType(item_type=item)]:
            return f"list: {type_name(item)}"
        case [inspect.DictType(value_type=value)]:
            return f"map to {type_name(value)}"
        case [inspect.LiteralType(values=values)]:
            return ", ".join(map(code, values))
        case [inspect.BoolType()]:
            return "boolean"
        case [inspect.IntType(ge=least, le=most)]:
            return f"{least} to {most}" if most else "integer"
    return scalar_name(kind) or "text"


def settings_rows(section, fields):
    return {
        field.encode_name: [
            type_name(field.type),
            "required" if field.required else code(spelled_default(field)),
            description(section.cls, field),
        ]
        for field in fields
    }


def provider_tables(path):
    """The keys that all types have come once, and then each type's own."""
    sections = provider_sections(sys.exit)
    shared = [field for field in sections[0].fields if all(field in s.fields for s in sections)]
    yield path, settings_rows(sections[0], shared)
    for section in sections:
        yield section.tag, settings_rows(section, [f for f in section.fields if f not in shared])


def section_tables(section, path=""):
    """Each section's path, or a provider's type, with its rows by key."""
    yield path, settings_rows(section, section.fields)
    for field in section.fields:
        where = f"{path}.{field.encode_name}".removeprefix(".")
        kinds = alternatives(field.type)
        if isinstance(kinds[0], inspect.VarTupleType):
            where, kinds = f"{where}[]", alternatives(kinds[0].item_type)
        sections = [kind for kind in kinds if isinstance(kind, inspect.StructType)]
        if field.name == "providers":
            yield from provider_tables(where)
        elif sections:
            yield from section_tables(sections[0], where)


def settings_table(rows):
    return table(["Key", "Type", "Default", "Meaning"], [[code(k), *r] for k, r in rows.items()])


def settings_blocks(tables):
    types = {section.tag for section in provider_sections(sys.exit)}
    for path, rows in tables.items():
        label = f"providers[]`, `type: {path}" if path in types else path
        yield f"### `{label}`" if path else "### Top level"
        yield settings_table(rows)


def settings_page():
    tables = dict(section_tables(inspect.type_info(Settings)))
    common = {}
    for name in _COMMON_SETTINGS:
        path, _, key = name.rpartition(".")
        common[name] = tables[path][key]
    imitating = {
        path: {key: tables[path].pop(key) for key in keys.split() if key in tables[path]}
        for path, keys in _IMITATING_SETTINGS.items()
    }
    imitating["registry.externalDns"] = tables.pop("registry.externalDns")
    return page(
        "Settings",
        _SETTINGS_INTRO,
        "## The settings that most clusters need",
        settings_table(common),
        "## By section",
        "Each entry of `providers` has a `type`, the keys of all providers, and those of its type.",
        *settings_blocks(tables),
        "## Imitating external-dns",
        _IMITATING_INTRO,
        *settings_blocks(imitating),
    )


def scrape(lab, *arguments, **sections):
    """The metric families of a daemon that has a zone file and no cluster."""
    listen = f"127.0.0.1:{free_port()}"
    config = lab.config(
        {"type": "zonefile", "zones": [CLUSTER]},
        agent={"listen": listen},
        controller={"listen": listen},
        **sections,
    )
    daemon = lab.daemon(*arguments, "--config", config, env={"NOTIFY_SOCKET": None})

    def page():
        try:
            return urllib3.request("GET", f"http://{listen}/metrics", retries=False).data.decode()
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(daemon.output) from error

    families = text_string_to_metric_families(eventually(page))
    return {
        family.name + ("_total" if family.type == "counter" else ""): family
        for family in families
        if family.name.startswith("protodns_")
    }


@cache
def served_metrics():
    """By mode, then by name. Each mode adds gauges of its own, so the daemons are asked."""
    with TemporaryDirectory() as directory, Lab(directory) as lab, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = "https://{}:{}".format(*closed.getsockname())
        kubeconfig = Kube(url, lab.pki.ca_file, "none", lab.directory).kubeconfig()
        host = ["--member=a", "--internal-ip=10.99.0.11", f"--state-dir={lab.path('state')}"]
        return {
            "agent": scrape(lab, "agent", *host, bootstrap={"api": {"healthCheck": "none"}}),
            "controller": scrape(lab, "controller", "--kubeconfig", kubeconfig),
        }


def metrics_page():
    modes = served_metrics()
    rows = []
    for name, family in sorted((modes["agent"] | modes["controller"]).items()):
        declared = METRICS.get(name.removeprefix("protodns_"))
        labels = declared[0] if declared else family.samples[0].labels
        servers = ", ".join(mode for mode, families in modes.items() if name in families)
        labelled = ", ".join(map(code, labels))
        rows.append([code(name), family.type, labelled, servers, family.documentation])
    return page(
        "Metrics",
        _METRICS_INTRO,
        table(["Metric", "Type", "Labels", "Served by", "Meaning"], rows),
        "The values of `reason`:",
        textwrap.fill(", ".join(code(reason.value) for reason in Reason) + ".", 100),
    )


def external_dns_page():
    rows = [[f"`--{name}`", flag.support, flag.note] for name, flag in FLAGS.items()]
    intro = (
        "What the [`external-dns` command](../external-dns.md) and `protodns migrate external-dns` "
        "make of each flag of external-dns 0.14 to 0.22. A flag that is not needed is accepted and "
        "changes no answer. A refused one is an error, unless it is empty or switched off."
    )
    return page("external-dns's flags", intro, table(["Flag", "Here", "As, or why"], rows))


def schema_file():
    return json.dumps(config_schema(), indent=2) + "\n"


GENERATORS = {
    "reference/commands.md": commands_page,
    "reference/settings.md": settings_page,
    "reference/metrics.md": metrics_page,
    "reference/external-dns-flags.md": external_dns_page,
    "config.schema.json": schema_file,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the stale files")
    write = parser.parse_args().write
    status = 0
    for name, generate in GENERATORS.items():
        path, text = DOCS / name, generate()
        if path.exists() and path.read_text() == text:
            continue
        if write:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        else:
            status = 1
        print(f"docs/{name}", "written" if write else "is stale; add --write")
    return status


if __name__ == "__main__":
    sys.exit(main())
