"""Write the chart's sources.yaml, and render manifest.yaml for those who do not use Helm."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import yaml

from protodns.config.controller import SOURCE_NAMES
from protodns.sources.catalog import KINDS, SOURCE_OF_KIND, publishing_kinds

CONTROLLER = Path(__file__).resolve().parent
MANIFEST = CONTROLLER / "manifest.yaml"
SOURCES = CONTROLLER / "chart/sources.yaml"
LAB_HELM = CONTROLLER.parent / ".lab/bin/helm"

HEADER = """\
# Rendered from controller/chart by `make manifest`. Before you apply a copy, set the image and
# edit the config. Its RBAC fits the default sources; for others, render the chart yourself.
"""
SOURCES_HEADER = """\
# Generated from protodns/sources/kinds by `make manifest`. A grant is made if `for` lists one of
# controller.sources or rbac.targetKinds. `withExternalDns` counts when that dialect is read,
# and `traefikGroup` must be in controller.traefikGroups.
"""
# The choices for the chart's value rbac.targetKinds.
TARGET_KINDS = ("Service", "Ingress", "Gateway")
CONFIG = """\
cluster: c1.example.com
providers:
  - {type: route53, zones: [example.com]}
# Beside agents, add their `bootstrap` section.
"""


def reachable(keys: Iterable[str], *, external_dns: bool) -> set[str]:
    """These kinds, and all that reading them can lead to."""
    found, pending = set(), list(keys)
    while pending:
        kind = KINDS[pending.pop()]
        if kind.key not in found:
            found.add(kind.key)
            pending += kind.needs + kind.looks_up
            pending += kind.looks_up_for_external_dns if external_dns else ()
    return found


def declared_grants() -> str:
    """The RBAC that the sources declare, as templates/_rules.tpl reads it."""
    users = {name: [kind.key for kind in publishing_kinds([name])] for name in SOURCE_NAMES}
    users |= {key: [key] for key in TARGET_KINDS}
    grants = []
    # The config's custom resources are not among them: the chart reads those itself.
    declared = {key: kind for key, kind in KINDS.items() if not kind.own_templates}
    for key, kind in declared.items():
        always, at_most = (
            [user for user, keys in users.items() if key in reachable(keys, external_dns=dialect)]
            for dialect in (False, True)
        )
        grant = {"resource": kind.plural, "group": kind.group, "namespaced": kind.namespaced}
        if at_most:
            more = [user for user in at_most if user not in always]
            reads: dict[str, object] = {"verbs": ["list", "watch"], "for": always}
            reads |= {"traefikGroup": kind.group} if always == ["traefik"] else {}
            grants.append(grant | reads | ({"withExternalDns": more} if more else {}))
        if kind.patches_status:
            status = {"resource": f"{kind.plural}/status", "verbs": ["patch"]}
            grants.append(grant | status | {"for": [SOURCE_OF_KIND[key]]})
    scoped = sorted(
        {SOURCE_OF_KIND[k] for k, kind in declared.items() if kind.read and not kind.namespaced}
    )
    document = {"clusterScopedSources": scoped, "grants": grants}
    return SOURCES_HEADER + yaml.safe_dump(document, sort_keys=False, default_flow_style=None)


def render(helm: str) -> str:
    command = [helm, "template", "protodns", str(CONTROLLER / "chart")]
    command += ["--namespace=kube-system", "--set-file=config=/dev/stdin"]
    done = subprocess.run(command, input=CONFIG, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("error: helm could not render the chart; see above")
    # Helm's versions differ in the blank lines between documents.
    return HEADER + "".join(f"{line}\n" for line in done.stdout.splitlines() if line)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    helm = shutil.which(LAB_HELM) or shutil.which("helm")
    if not helm:
        sys.exit("error: there is no helm; install it, or run: python -m tests.lab.install")
    SOURCES.write_text(declared_grants())
    MANIFEST.write_text(render(helm))
    print(SOURCES, MANIFEST, sep="\n")


if __name__ == "__main__":
    main()
