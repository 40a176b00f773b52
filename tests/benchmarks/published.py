"""The public workspaces that the benchmarks run on, with their reference results."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("PROFILECOV_DATA", Path(__file__).parents[3] / "shared" / "data"))


def workspaces():
    found = {path.stem: path for path in sorted((DATA / "workspaces").glob("*.json"))}
    return found or sys.exit(f"No workspaces in {DATA}. Set PROFILECOV_DATA to their folder.")


def reference(name):
    return json.loads((DATA / "reference" / f"{name}.json").read_text())


def typical_time(function, seconds=1.0):
    """The median time of as many calls as fit into `seconds`, and of at least one."""
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
