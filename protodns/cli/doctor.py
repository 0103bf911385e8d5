"""`protodns doctor`."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from protodns.cli.common import kubeconfig_option, read_settings, stop_on_signals
from protodns.cli.host_options import host_options, is_members_host, read_host_settings
from protodns.cli.terminal import counted, output_option, print_json, progress, say, say_all
from protodns.model.errors import InvalidInput
from protodns.operations.doctor import Check
from protodns.operations.doctor.host import check_any_host, check_host, check_publishing
from protodns.operations.doctor.rbac import check_rbac, check_tenants, parse_account
from protodns.operations.doctor.writetest import run_write_test
from protodns.operations.doctor.zones import Policy, check_delegation, check_zones, least_policies
from protodns.operations.snapshot import ZoneSnapshot, read_zones

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}
_INTERRUPTED = 130


@click.command("doctor")
@host_options
@kubeconfig_option
@click.option(
    "--service-account",
    metavar="NAMESPACE/NAME",
    help="Check the RBAC of the controller's account. Default: that of the kubeconfig's user.",
)
@click.option(
    "--etcd-peer-cert",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="This member's etcd peer certificate. Default: those that running members show.",
)
@click.option(
    "--write-test",
    is_flag=True,
    help="Also try, on scratch names that it removes, what protodns assumes of each provider.",
)
@output_option
def doctor_command(
    kubeconfig: Path | None,
    service_account: str | None,
    etcd_peer_cert: Path | None,
    write_test: bool,
    output: str,
    **host: Any,
) -> int:
    """Check credentials, zones, delegation, RBAC and addresses, and print the least IAM policy.

    Without --write-test it changes nothing. Exits with 1 if a check fails.
    """
    account = parse_account(service_account) if service_account else None
    is_agent = is_members_host(host)
    if etcd_peer_cert and not is_agent:
        raise InvalidInput("--etcd-peer-cert is checked against a member's host; give --member")
    settings = read_host_settings(**host) if is_agent else read_settings(host["config"])
    with progress("Checking"), ThreadPoolExecutor(1) as pool:
        snapshot = read_zones(settings)
        checks = list(check_zones(snapshot))
        # Both may wait for a silent resolver, so they wait together.
        delegation = pool.submit(check_delegation, snapshot)
        here = list(check_host(snapshot, etcd_peer_cert) if is_agent else check_any_host(snapshot))
        checks += delegation.result() + here
        if is_agent and not any(check.result == "failed" for check in checks):
            checks += check_publishing(settings)
        if not is_agent or kubeconfig or account:
            checks += check_rbac(settings, kubeconfig, account)
            checks += check_tenants(snapshot)
        policies = list(least_policies(snapshot))
    interrupted = write_test and _test_writes(snapshot, checks)
    failed = interrupted or any(check.result == "failed" for check in checks)
    if output == "json":
        print_json({"ok": not failed, "checks": checks, "policies": policies})
    else:
        _print(checks, policies)
    return _INTERRUPTED if interrupted else int(failed)


def _test_writes(snapshot: ZoneSnapshot, checks: list[Check]) -> bool:
    """Adds to `checks`, and returns whether a signal cut the test short."""
    # A signal ends the test between two requests, so that none can land after the clean-up.
    stop = stop_on_signals()
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: stop.set())

    def announce(domain: str) -> None:
        click.echo(f"Testing writes below {domain}", err=True)

    with progress("Testing writes"):
        checks += run_write_test(snapshot, tuple(checks), stop, announce)
    return stop.is_set()


def _print(checks: list[Check], policies: list[Policy]) -> None:
    say_all(
        (f"{c.result:<8}{c.check:<11}{c.subject}: {c.message}", _STYLES[c.result]) for c in checks
    )
    for policy in policies:
        say_all([("", ""), (f"The least IAM policy for {policy.provider}:", "bold")])
        print_json(policy.policy)
    counts = Counter(check.result for check in checks)
    warnings, skipped = counted(counts["warning"], "warning"), counts["skipped"]
    say()
    say(f"{counts['ok']} passed, {counts['failed']} failed, {warnings}, {skipped} skipped.", "bold")
