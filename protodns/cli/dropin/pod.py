"""The settings of the drop-in that runs in this container, for the commands of `kubectl exec`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from protodns.cli.dropin import kops
from protodns.cli.dropin.evidence import infer
from protodns.cli.dropin.external_dns import drop_in_settings, read_flags, releases_of
from protodns.config.settings import Settings
from protodns.controller.cluster import cluster_owner
from protodns.controller.kube.client import Client
from protodns.model.errors import InvalidInput


def pod_settings() -> Settings | None:
    """None if no drop-in runs here. A command has the container's variables, as it does."""
    for words in _command_lines():
        # The interpreter comes first, and then the script.
        program = Path(words[1]).name if len(words) > 1 else ""
        if program == "external-dns":
            return _of_external_dns(words[2:])
        if program == "dns-controller":
            return _of_dns_controller(words[2:])
    return None


def _command_lines() -> Iterator[list[str]]:
    """Those of this container alone: a pod may also see its sidecars' processes, or its host's."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            if (process / "ns/mnt").samefile("/proc/self/ns/mnt"):
                yield os.fsdecode((process / "cmdline").read_bytes()).split("\0")[:-1]


def _of_external_dns(words: list[str]) -> Settings:
    flags = read_flags(words)
    if flags.text("server"):
        raise InvalidInput(
            "external-dns runs here with --server, which this command lacks; give it --kubeconfig, "
            "and the output of 'protodns migrate external-dns' as --config"
        )
    releases = infer(releases_of(flags), _client(flags.text("kubeconfig")), flags)
    return drop_in_settings(flags, releases)[0]


def _of_dns_controller(words: list[str]) -> Settings:
    flags, _ = kops.parse_flags(words)
    settings, client = kops.drop_in_settings(flags), _client(flags.text("kubeconfig"))
    if settings.is_owner_derived:
        return replace(settings, owner_id=cluster_owner(client))
    return settings


def _client(kubeconfig: str) -> Client:
    if kubeconfig:
        os.environ["KUBECONFIG"] = kubeconfig  # The command must read the drop-in's cluster.
    return Client(None)
