import sys

from tests.lab import REPOSITORY, run


def test_the_documented_example_publishes_its_name(tmp_path):
    page = (REPOSITORY / "docs/python-api.md").read_text()
    result = run([sys.executable, "-c", page.split("```python")[1].split("```")[0]], cwd=tmp_path)
    assert result.stdout == "web.example.com.\n", result.stderr
    assert "192.0.2.1" in (tmp_path / "zones/example.com.zone").read_text()
