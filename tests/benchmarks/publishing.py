"""Time and memory of a HEPData export and of reading it back, and whether it is valid.

The target for 1,000 quantities is 5 s each way, in 1 GB. Run: python publishing.py [sizes]
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from hepdata_validator.full_submission_validator import FullSubmissionValidator

import profilecov as pc


def measurement(size, sources=100):
    rng = np.random.default_rng(size)
    root = np.eye(size) + 0.01 * rng.normal(size=(size, size))
    stat = pc.Covariance.from_root(0.01 * root, 1 + 0.1 * rng.normal(size=size))
    joint = pc.JointCovariance.from_shifts(stat, 0.05 * rng.normal(size=(size, sources)))
    return joint.profiled.regularize()


def main(sizes):
    written = []
    for size in sizes:
        covariance = measurement(size)
        for suffix in (".zip", ".yaml"):
            path, start = f"n{size}{suffix}", time.perf_counter()
            pc.save(covariance, path, presentation={"edges": np.arange(size + 1) * 12.5})
            saved = time.perf_counter()
            assert np.array_equal(pc.load(path).matrix, covariance.matrix)
            loaded = time.perf_counter()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{path}: save {saved - start:.2f} s, load {loaded - saved:.2f} s, "
                f"{Path(path).stat().st_size / 1e6:.1f} MB, peak memory so far {peak:.2f} GB"
            )
            written.append(path)
    # The validator comes last, since it needs more time and memory than we do.
    for path in written:
        validator = FullSubmissionValidator(autoload_remote_schemas=False)
        is_valid = validator.validate(**{"archive" if path.endswith(".zip") else "file": path})
        print(f"{path}: {'valid' if is_valid else validator.get_messages()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(list(map(int, sys.argv[1:])) or [100, 330, 1000])
