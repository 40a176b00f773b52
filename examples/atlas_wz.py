"""The stability of the ATLAS W/Z measurement at 7 TeV (arXiv:1612.03016).

It reads the 34 points studied in arXiv:2207.00690 from the nnpdf-data package.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import yaml

import profilecov as pc
from profilecov import stability

# The W rapidity bins and those on the Z peak; the off-peak Z bins are left out.
POINTS = {
    f"{boson}_{number}": point
    for boson, points in [("Wplus", range(11)), ("Wminus", range(11, 22)), ("Z", range(28, 40))]
    for number, point in enumerate(points, 1)
}


def read_measurement(folder):
    values = yaml.safe_load((folder / "data_legacy_CC.yaml").read_text())["data_central"]
    errors = yaml.safe_load((folder / "uncertainties_legacy_CC.yaml").read_text())
    variances, shifts = np.zeros(len(POINTS)), {}
    for name, definition in errors["definitions"].items():
        column = np.array([errors["bins"][point][name] for point in POINTS.values()])
        if definition["type"] == "UNCORR":
            variances += column**2
        else:
            shifts[name] = column
    stat = pc.Covariance(np.diag(variances), [values[point] for point in POINTS.values()], POINTS)
    return pc.JointCovariance.from_shifts(stat, shifts)


def main():
    # Locating the package, without importing it, skips its slow start-up.
    package = find_spec("nnpdf_data")
    if package is None:
        print("This example reads its data from a package. Run: pip install nnpdf-data")
        return
    joint = read_measurement(Path(package.origin).parent / "commondata" / "ATLAS_DY_7TEV_46FB")
    # The profiled matrix alone gets the published rule, which scales by the total errors.
    print(stability.scan_thresholds(joint.profiled, [5, 4, 3]))
    print(stability.unstable_directions(joint.profiled))
    print(stability.rank_decorrelations(joint, ["Wplus_*", "Wminus_*", "Z_*"]))
    print(joint.profiled.regularize(max_variance_change=0.1).regularization)


if __name__ == "__main__":
    main()
