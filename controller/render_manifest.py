"""Render controller/manifest.yaml from the chart, for those who do not use Helm."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

CONTROLLER = Path(__file__).resolve().parent
MANIFEST = CONTROLLER / "manifest.yaml"
LAB_HELM = CONTROLLER.parent / ".lab/bin/helm"

HEADER = """\
# Rendered from controller/chart by `make manifest`. Before you apply a copy, set the image and
# edit the config. Its RBAC fits the default sources; for others, render the chart yourself.
"""
CONFIG = """\
cluster: c1.example.com
providers:
  - {type: route53, zones: [example.com]}
# Beside agents, add their `bootstrap` section.
"""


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
    MANIFEST.write_text(render(helm))
    print(MANIFEST)


if __name__ == "__main__":
    main()
