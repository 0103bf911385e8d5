"""The Dockerfile's steps, run in a directory. The real build needs root, and is in tests/hosts."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.lab import REPOSITORY, run, run_outside

DOCKERFILE = (REPOSITORY / "controller/Dockerfile").read_text().replace("\\\n", "")
STEPS = re.findall(r"^([A-Z]+) (.*)$", DOCKERFILE, re.MULTILINE)


def arguments_of(instruction):
    return [argument for word, argument in STEPS if word == instruction]


def context_files():
    return [
        name for line in arguments_of("COPY") if "--from" not in line for name in line.split()[:-1]
    ]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    root = tmp_path_factory.mktemp("image")
    work = root / "src"
    work.mkdir()
    for name in context_files():
        copy = shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy
        copy(REPOSITORY / name, work / name)
    # As in the base image, `python` has pip and nothing else.
    base = root / "base"
    assert run([sys.executable, "-m", "venv", base], timeout=120).returncode == 0
    preamble = "; ".join([*arguments_of("ARG"), f'PATH="{base}/bin:$PATH"'])
    for step in arguments_of("RUN"):
        rooted = re.sub(r"(?<= )/(?=opt/|dns-controller|ko-app)", f"{root}/", step)
        result = run_outside(["sh", "-ec", f"{preamble}; {rooted}"], cwd=work)
        assert result.returncode == 0, result.stdout + result.stderr
    shutil.rmtree(work)
    return root


def test_the_image_runs_each_program_and_has_every_provider(image):
    path = arguments_of("ENV")[0].removeprefix("PATH=")
    environment = {"PATH": f"{image}{path.replace('$PATH', os.defpath)}"}
    other_target, entrypoint = arguments_of("ENTRYPOINT")

    for command in (entrypoint.strip('["]'), image / "dns-controller"):
        assert "--watch-ingress" in run([command, "--help"], env=environment).stdout
    for command in (other_target.strip('["]'), image / "ko-app/external-dns"):
        assert "--txt-owner-id" in run([command, "--help"], env=environment).stdout
    assert "--kubeconfig" in run(["protodns", "controller", "--help"], env=environment).stdout
    imports = "import google.cloud.dns, pyetcd, protodns; print(protodns.__file__)"
    found = run(["python", "-c", imports], env=environment, cwd=image)
    assert Path(found.stdout.strip()).is_relative_to(image / "opt/protodns"), found.stderr


def test_kubelet_can_tell_that_the_user_is_not_root():
    [user] = arguments_of("USER")
    assert int(user.split(":")[0]) > 0


def test_the_build_context_holds_just_what_is_copied():
    everything, *exceptions = (REPOSITORY / ".dockerignore").read_text().split()
    assert everything == "*"
    assert {line[1:] for line in exceptions if line.startswith("!")} == set(context_files())
