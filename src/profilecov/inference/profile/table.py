"""The profile along parameters of interest, as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from profilecov.arrays import Array
from profilecov.display import Table, Tabular
from profilecov.inference.profile.exact import Profile


@dataclass(frozen=True, eq=False)
class ProfileTable(Tabular):
    """A profile's intervals, with the rows (value, rise) of `scans` and the points of `contours`.

    `contours` maps two names and a number of σ to an outline.
    """

    profile: Profile
    scans: Mapping[str, Array]
    contours: Mapping[tuple[str, str, float], Array]

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.profile.asimov

    def to_dict(self) -> dict[str, Any]:
        """The intervals, the scans and the contours, for JSON."""
        return {
            **self.profile.to_dict(),
            "scans": {n: {"values": r[:, 0], "rises": r[:, 1]} for n, r in self.scans.items()},
            "contours": [
                {"names": names, "sigma": sigma, "points": points}
                for (*names, sigma), points in self.contours.items()
            ],
        }

    def to_rows(self) -> list[Sequence[Any]]:
        """For CSV: the points of the scans and contours, or without any the intervals."""
        if not (self.scans or self.contours):
            return self.profile.to_rows()
        rows: list[Sequence[Any]] = [("name", "value", "second_name", "second_value", "rise")]
        for name, scan in self.scans.items():
            rows += [(name, value, None, None, rise) for value, rise in scan.tolist()]
        for (first, second, sigma), points in self.contours.items():
            rows += [(first, x, second, y, sigma**2) for x, y in points.tolist()]
        return rows

    def tables(self) -> list[Table]:
        tables = self.profile.tables()
        for name, scan in self.scans.items():
            rows = [(f"{value:.6g}", f"{rise:.4f}") for value, rise in scan]
            tables.append(Table(f"Scan of {name}", ("value", "rise of -2 ln L"), rows))
        for (first, second, sigma), points in self.contours.items():
            rows = [(f"{x:.6g}", f"{y:.6g}") for x, y in points]
            tables.append(Table(f"Contour at a rise of {sigma**2:.4g}", (first, second), rows))
        return tables
