"""The options of the commands that run on a control-plane host."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from protodns.agent.identity import check_given_addresses, with_member
from protodns.agent.state import state_of
from protodns.cli.common import check_variable, config_option, find_config, options, read_settings
from protodns.config.loader import parse_settings
from protodns.config.scalars import parse_address
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, about
from protodns.model.names import parse_name


def _addresses(_: object, option: click.Parameter, texts: Iterable[str]) -> tuple[str, ...]:
    # An empty value is what an unset variable in a unit file gives.
    parts = [part for text in texts for part in text.replace(",", " ").split()]
    with about(option.opts[0]):
        return tuple(map(parse_address, parts))


_address_option = partial(click.option, metavar="IP", multiple=True, callback=_addresses)
# Their values go, by keyword, to `read_host_settings`.
host_options = options(
    config_option,
    click.option(
        "--cluster",
        metavar="NAME",
        help="The cluster's DNS name. With no config file: one member, on zone files in ./zones.",
    ),
    click.option(
        "--member",
        metavar="M",
        envvar="PROTODNS_MEMBER",
        callback=check_variable,
        help="This host's member, as a or a/a,b,c. Default: $PROTODNS_MEMBER, else the config's.",
    ),
    _address_option(
        "--internal-ip",
        "internal_ips",
        help="An internal address of this host; repeatable. Default: the default route's.",
    ),
    _address_option(
        "--external-ip", "external_ips", help="An external address of this host; repeatable."
    ),
    click.option("--interface", metavar="NAME", help="The interface with the internal addresses."),
    click.option(
        "--metadata",
        type=click.Choice(["none", "ec2", "gce"]),
        help="The metadata service to ask for addresses that are not given. Default: none.",
    ),
)


def read_host_settings(
    config: Path | None = None, cluster: str | None = None, **overrides: Any
) -> Settings:
    """The config, with these fields of `agent` overridden, and completed by `with_member`."""
    settings = _base_settings(config, cluster)
    given = {field: value for field, value in overrides.items() if value}
    if "interface" in given:
        if "internal_ips" in given:
            raise InvalidInput("--internal-ip excludes --interface; give one of them")
        given["internal_ips"] = ()
    settings = with_member(replace(settings, agent=replace(settings.agent, **given)))
    check_given_addresses(settings)
    return settings


def is_members_host(host: dict[str, Any]) -> bool:
    """Whether these options, or their config, are those of an agent on this host."""
    if any(value for option, value in host.items() if option != "config"):
        return True
    settings = read_settings(host["config"])
    # A host with no member is known only by the state that its agent has left.
    evidence = settings.agent.member_file or state_of(settings).path
    return bool(settings.agent.member or (evidence and os.path.exists(evidence)))


def _base_settings(config: Path | None, cluster: str | None) -> Settings:
    name = None if cluster is None else parse_name(cluster, wildcard=False)
    if path := find_config(config):
        settings = read_settings(path, templates=False)
        if name not in (None, settings.cluster):
            raise InvalidInput(
                f"--cluster is {name}, but {path} is for {settings.cluster}; drop one of them"
            )
        return settings
    if name is None:
        raise InvalidInput(
            "there is no config; name a file with --config, or give --cluster NAME "
            "for one member on zone files"
        )
    provider = {"type": "zonefile", "directory": "zones", "zones": [name]}
    document = {"cluster": name, "providers": [provider], "agent": {"member": "a"}}
    return parse_settings(document, Path.cwd())
