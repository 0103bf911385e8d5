"""The example provider and the suite, built and installed as a third party would have them."""

import shutil
import sys
import zipfile
from pathlib import Path

from tests.lab import run

HERE = Path(__file__).parent


def test_the_example_passes_the_suite_and_serves_an_agent(tmp_path):
    def python(*arguments, cwd=tmp_path):
        env = {"PYTHONPATH": str(tmp_path / "lib")}
        result = run([sys.executable, *arguments], env=env, cwd=cwd, timeout=200)
        assert result.returncode == 0, result.stdout + result.stderr

    for source in (HERE, HERE / "example"):
        python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=source)
    for wheel in tmp_path.glob("dist/*.whl"):
        zipfile.ZipFile(wheel).extractall(tmp_path / "lib")
    shutil.copy(HERE / "example/contract.py", tmp_path)
    python("-m", "pytest", "contract.py", "--basetemp", tmp_path / "runs")

    (tmp_path / "config.yaml").write_text(
        "cluster: c1.example.com\nbootstrap: {api: {healthCheck: none}}\n"
        "providers: [{type: sqlite, zones: [example.com], database: own.db}]\n"
    )
    host = "--member=a", "--internal-ip=10.99.0.11", f"--state-dir={tmp_path / 'state'}"
    main = "from protodns.cli.main import main; main()"
    python("-c", main, "agent", "--once", "--config", "config.yaml", *host)
    assert b'["10.99.0.11"]' in (tmp_path / "own.db").read_bytes()
