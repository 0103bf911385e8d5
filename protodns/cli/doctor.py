"""`protodns doctor`."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click

from protodns.cli.common import kubeconfig_option, output_option, print_json, read_settings
from protodns.cli.host_options import host_options, read_host_settings
from protodns.cli.terminal import counted, progress, say, say_all
from protodns.config.settings import Settings
from protodns.operations.doctor.check import Check
from protodns.operations.doctor.delegation import check_delegation
from protodns.operations.doctor.host import check_any_host, check_host
from protodns.operations.doctor.policies import Policy, least_policies
from protodns.operations.doctor.rbac import check_rbac, parse_account
from protodns.operations.doctor.tenants import check_tenants
from protodns.operations.doctor.zones import check_zones
from protodns.operations.snapshot import read_zones

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.command("doctor")
@host_options
@kubeconfig_option
@click.option(
    "--service-account",
    metavar="NAMESPACE/NAME",
    help="Check the RBAC of the controller's account. Default: that of the kubeconfig's user.",
)
@output_option
def command(kubeconfig: Path | None, service_account: str | None, output: str, **host: Any) -> int:
    """Check credentials, zones, delegation, RBAC and addresses, and print the least IAM policy.

    It changes nothing. Exits with 1 if a check fails.
    """
    account = parse_account(service_account) if service_account else None
    settings, is_agent = _settings(host)
    with progress("Checking"):
        snapshot = read_zones(settings)
        checks = [*check_zones(snapshot), *check_delegation(snapshot)]
        if is_agent:
            checks += check_host(snapshot)
        elif settings.bootstrap:
            checks.append(check_any_host(settings))
        if not is_agent or kubeconfig or account:
            checks += check_rbac(settings, kubeconfig, account)
            checks += check_tenants(snapshot)
        policies = list(least_policies(snapshot.zones))
    failed = any(check.result == "failed" for check in checks)
    if output == "json":
        print_json({"ok": not failed, "checks": checks, "policies": policies})
    else:
        _print(checks, policies)
    return int(failed)


def _settings(host: dict[str, Any]) -> tuple[Settings, bool]:
    """The settings, and whether they are those of an agent on this host."""
    if not any(value for option, value in host.items() if option != "config"):
        settings = read_settings(host["config"])
        member_file = settings.agent.member_file
        if not (settings.agent.member or (member_file and os.path.exists(member_file))):
            return settings, False
    return read_host_settings(**host), True


def _print(checks: list[Check], policies: list[Policy]) -> None:
    say_all(
        (f"{c.result:<8}{c.check:<11}{c.subject}: {c.message}", _STYLES[c.result]) for c in checks
    )
    for policy in policies:
        say_all([("", ""), (f"The least IAM policy for {policy.provider}:", "bold")])
        print_json(policy.policy)
    counts = Counter(check.result for check in checks)
    say()
    say(
        f"{counts['ok']} passed, {counts['failed']} failed, "
        f"{counted(counts['warning'], 'warning')}, {counts['skipped']} skipped.",
        "bold",
    )
