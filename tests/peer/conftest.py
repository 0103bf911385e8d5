"""These tests need the real external-dns, so they run only when their files are named."""

collect_ignore_glob = ["test_*.py"]
