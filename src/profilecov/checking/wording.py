"""A cross-check as tables and sentences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from profilecov.checking.probing import LONGEST_REACH, REACH_GAP
from profilecov.display import WIDTH, Table, rounded
from profilecov.errors import listing
from profilecov.inference.profile.findings import interval_notes
from profilecov.intervals import Interval, pieces_text

if TYPE_CHECKING:
    from profilecov.checking.verdict import CrossCheck

HESSE_TOLERANCE = 0.05


def verdict_table(check: CrossCheck) -> Table:
    """The profile's intervals beside the Gaussian's, with the verdict and who confirmed what."""
    every = [p for scan in check.profiles.values() for p in scan.pieces68 + scan.pieces95]
    reach = "at least " * (check.reach >= LONGEST_REACH) + f"{check.reach:.1f}σ"
    named = check.lower_minimum is not None and check.verdict == "non-gaussian"
    notes = [
        *interval_notes(every, check.rivals[named:]),
        *confirmation(check),
        f"The Gaussian stays within {REACH_GAP}σ of the profile out to {reach}.",
        f"Verdict: {check.verdict}. {check.reason} {check.advice}",
    ]
    return Table("Cross-check against the profile likelihood", *_intervals(check), notes)


def _intervals(check: CrossCheck) -> tuple[Sequence[str], list[Sequence[str]]]:
    """Columns and rows: a row for each B if that fits a line, else one for each piece."""
    wide: list[Sequence[str]] = [
        ("name", "68% profile", "68% Gaussian", "95% profile", "95% Gaussian")
    ]
    long: list[Sequence[str]] = []
    for (name, scan), error in zip(check.profiles.items(), check.analytic.errors, strict=True):
        cells = [name]
        for level, pieces, ends in scan.levels:
            gaussian = Interval(*ends).text(error)
            cells += [pieces_text(pieces, error), gaussian]
            long += [(name, f"{level}%", p.text(error), gaussian) for p in pieces]
        wide.append(cells)
    width = sum(max(map(len, column)) + 2 for column in zip(*wide, strict=True)) - 2
    if width <= WIDTH and len(long) == 2 * len(check.profiles):
        return wide[0], wide[1:]
    return ("name", "level", "profile", "Gaussian"), long


def confirmation(check: CrossCheck) -> list[str]:
    """What MIGRAD and pyhf confirmed, and what they could not."""
    notes, failed = [], check.unconfirmed_ends
    confirmed = [] if failed else ["the intervals"]
    if check.numeric is None:
        notes.append("MIGRAD failed beside the best fit, so it has not confirmed the errors.")
    else:
        confirmed.insert(0, f"the errors (to {max(check.curvature_difference, 1e-15):.0e})")
    if failed:
        notes.append(f"MIGRAD failed at an end of an interval of {listing(failed)}.")
    if confirmed and check.verdict != "mismatch":
        by_pyhf = ", and pyhf the likelihood" if check.pyhf_agrees else ""
        notes.append(f"MIGRAD confirms {' and '.join(confirmed)}{by_pyhf}.")
    elif check.pyhf_agrees:
        notes.append("pyhf confirms the likelihood.")
    if check.pyhf_points == 0:
        notes.append(
            "pyhf cannot compute this model, so MIGRAD is the only judge. It ran on our own "
            "likelihood, which nothing else has confirmed."
        )
    if check.solved_inside:
        notes.append(
            f"MIGRAD varied the shared parameters. The {check.solved_inside} per-bin ones were "
            "solved inside each of its calls."
        )
    return notes


def further_pieces(check: CrossCheck) -> list[str]:
    """A sentence for each interval that is in several pieces."""
    return [
        f"The {level}% interval of '{name}' is in pieces: {pieces_text(pieces, error)}."
        for (name, scan), error in zip(check.profiles.items(), check.analytic.errors, strict=True)
        for level, pieces, _ in scan.levels
        if len(pieces) > 1
    ]


def errors_table(check: CrossCheck) -> Table:
    """The analytic errors beside MIGRAD's, and HESSE's if it was run."""
    errors = check.analytic.errors
    columns = {
        "analytic": errors,
        "MIGRAD": errors * np.nan if check.numeric is None else check.numeric.errors,
        **({} if check.hesse_errors is None else {"HESSE": check.hesse_errors}),
    }
    rows = [
        (name, *(rounded(column[row], errors[row], digits=4) for column in columns.values()))
        for row, name in enumerate(check.joint.names)
    ]
    return Table("Errors from the curvature", ("name", *columns), rows, _hesse_notes(check))


def _hesse_notes(check: CrossCheck) -> list[str]:
    if check.hesse_errors is None:
        return []
    ratios = check.hesse_errors / check.analytic.errors
    if np.isnan(ratios).any():
        return ["HESSE failed."]
    worst = int(np.abs(np.log(ratios.clip(1e-300))).argmax())
    if abs(ratios[worst] - 1) <= HESSE_TOLERANCE:
        return [f"HESSE agrees within {HESSE_TOLERANCE:.0%}."]
    name = check.joint.names[worst]
    return [f"HESSE is off: its error on '{name}' is {ratios[worst]:.2g} times the analytic one."]
