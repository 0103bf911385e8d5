"""`python -m tests.bench.planning CONFIG MANIFESTS` prints how many changes the planner finds.

It is `protodns plan` with a file in the place of a cluster.
"""

import sys
from pathlib import Path

from protodns.config.loader import load_settings
from protodns.controller.tuning import tune_interpreter
from protodns.engine.pipeline import Options, Pipeline
from protodns.sources.catalog import KINDS
from protodns.sources.manifests import Manifests
from protodns.sources.source_index import SourceIndex


def count_changes(config, manifests):
    tune_interpreter()
    settings = load_settings(Path(config))
    resolver = SourceIndex(settings)
    for kind, found in Manifests(KINDS).read([manifests]):
        resolver.put(kind, found)
    for kind in KINDS:
        resolver.finish_listing(kind)
    pipeline = Pipeline(settings, Options(dry_run=True))
    pipeline.update(resolver.flush())
    return len(pipeline.run_once().changes)


if __name__ == "__main__":
    print(count_changes(*sys.argv[1:]))
