"""Combining measurements that share parameters, with each shared prior counted once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from profilecov.errors import InputError, listing, naming, require_memory
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.comparison import Comparison
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import matching, positions
from profilecov.gaussian.priors import NO_PRIORS, Priors
from profilecov.gaussian.square_root import SquareRoot

_SAME = 1e-6
# A difference in θ whose variance is below this share of the prior's tests nothing but curvature.
_INFORMATIVE = 0.01


class _Prior(NamedTuple):
    centre: float
    width: float
    curvature: float
    per_bin: bool
    links: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Part:
    """One measurement, with its parameters under the names they have in the combination."""

    joint: JointCovariance
    names: list[str]
    priors: dict[str, _Prior]

    @property
    def measured(self) -> list[str]:
        return self.names[: len(self.joint.names)]

    def hessian(self) -> Array:
        """[[H_B, −H_BΔ], [−ΔᵀH_B, K⁻¹ + ΔᵀH_BΔ]], built up rather than found by inversion."""
        joint, split = self.joint, len(self.joint.names)
        rows = joint.stat.whiten(np.hstack([np.eye(split), -joint.shifts]))
        hessian = rows.T @ rows
        if joint.nuisance_names:
            whitening = joint.nuisance.whiten(np.eye(len(joint.nuisance_names)))
            hessian[split:, split:] += whitening.T @ whitening
        return hessian


def combine(
    joints: Iterable[JointCovariance | Covariance],
    *,
    shared: str | Iterable[str] = (),
    separate: str | Iterable[str] = (),
) -> JointCovariance:
    """Combine measurements made on independent data. Parameters of one name are the same.

    The Hessians and linear terms add, less each prior that more than one of them holds. The
    result's `.compatibility` is a χ² of the differences between their estimates.

    Parameters
    ----------
    shared
        Names or patterns of staterror and shapesys parameters that really are the same. Others of
        these stay apart, as "name@1" and "name@2": such names recur in unrelated analyses.
    separate
        Names or patterns of further parameters to keep apart.
    """
    measurements = [_as_joint(joint) for joint in joints]
    if not measurements:
        raise InputError("Give at least one measurement to combine.")
    apart = _kept_apart(measurements, shared, separate)
    parts = [_part(joint, number, apart) for number, joint in enumerate(measurements, 1)]
    measured = tuple(dict.fromkeys(name for part in parts for name in part.measured))
    names = tuple(dict.fromkeys([*measured, *(name for part in parts for name in part.names)]))
    require_memory(
        8 * len(names) ** 2, f"Combining {len(names)} parameters", "Combine fewer at a time."
    )
    priors = _merged_priors(parts, set(measured))

    # Linear terms are taken about one measurement's values, so that large values cost no digits.
    start = {n: v for p in parts for n, v in zip(p.names, p.joint.full.values, strict=True)}
    origin = np.array([start[name] for name in names])
    hessian, pull = np.zeros((len(names), len(names))), np.zeros(len(names))

    def add(members: Sequence[str], term: Array, centre: Array) -> None:
        rows = positions(members, names)
        hessian[np.ix_(rows, rows)] += term
        pull[rows] += term @ (centre - origin[rows])

    counted: set[str] = set()
    for number, part in enumerate(parts, 1):
        with naming(f"Measurement {number}"):
            add(part.names, part.hessian(), part.joint.full.values)
        again = [name for name in part.priors if name in counted]
        repeated = _as_priors({name: part.priors[name] for name in again})
        add(again, -repeated.precision().toarray(), repeated.centres)
        counted.update(part.priors)

    try:
        factor = linalg.cholesky(hessian, lower=True)
    except linalg.LinAlgError:
        raise InputError(
            "With each shared prior counted once, the combined Hessian is not positive definite: "
            "the measurements are far from Gaussian in a shared parameter. Fit them together."
        ) from None
    centre, split = origin + linalg.cho_solve((factor, True), pull), len(measured)
    root = linalg.solve_triangular(factor, np.eye(len(names)), lower=True).T
    known = all(joint.priors is not None for joint in measurements)
    return JointCovariance(
        Covariance(root[:split, :split] @ root[:split, :split].T, centre[:split], measured),
        -root[:split, :split] @ factor[split:, :split].T,
        names[split:],
        centre[split:],
        SquareRoot.dense(root[split:, split:]),
        _as_priors(priors) if known else None,
        notes=_notes(parts, apart),
        compatibility=_compatibility(parts, priors, set(measured)),
    )


def _as_joint(measurement: object) -> JointCovariance:
    if isinstance(measurement, Covariance):
        return JointCovariance.from_shifts(measurement, np.zeros((len(measurement), 0)))
    if not isinstance(measurement, JointCovariance):
        raise InputError(f"combine takes joint covariances, not a {type(measurement).__name__}.")
    if measurement.inherited:
        raise InputError(
            f"The prior of {listing(measurement.inherited)} is folded into derived quantities, "
            "where it cannot be removed. Combine first, then propagate."
        )
    return measurement


def _kept_apart(
    joints: Sequence[JointCovariance], shared: str | Iterable[str], separate: str | Iterable[str]
) -> list[str]:
    times = Counter(name for joint in joints for name in (*joint.names, *joint.nuisance_names))
    common = [name for name, count in times.items() if count > 1]
    priors = [joint.priors or NO_PRIORS for joint in joints]
    per_bin = {name for p in priors for name, flag in zip(p.names, p.per_bin, strict=True) if flag}
    together, split = (
        {common[index] for index in matching(patterns, common, "shared parameter")}
        for patterns in (shared, separate)
    )
    if both := together & split:
        raise InputError(f"{listing(sorted(both))} cannot be both shared and separate.")
    return [name for name in common if name in (per_bin - together) or name in split]


def _part(joint: JointCovariance, number: int, apart: Sequence[str]) -> _Part:
    renamed = {name: f"{name}@{number}" for name in apart}
    priors = joint.priors or NO_PRIORS
    labels = [renamed.get(name, name) for name in priors.names]
    columns = (priors.centres, priors.widths, priors.curvatures, priors.per_bin)
    by_name = {name: _Prior._make([*row, {}]) for name, *row in zip(labels, *columns, strict=True)}
    for first, second, entry in priors.links:
        by_name[labels[int(first)]].links[labels[int(second)]] = entry
    names = [renamed.get(name, name) for name in (*joint.names, *joint.nuisance_names)]
    return _Part(joint, names, by_name)


def _as_priors(by_name: dict[str, _Prior]) -> Priors:
    row_of = {name: row for row, name in enumerate(by_name)}
    links = [
        (row_of[a], row_of[b], p) for a, prior in by_name.items() for b, p in prior.links.items()
    ]
    centres, widths, curvatures, per_bin = np.reshape([p[:4] for p in by_name.values()], (-1, 4)).T
    return Priors(
        tuple(by_name),
        centres,
        widths,
        curvatures,
        per_bin.astype(bool),
        np.reshape(links, (-1, 3)),
    )


def _merged_priors(parts: Sequence[_Part], measured: set[str]) -> dict[str, _Prior]:
    """Each parameter's one prior. Measurements that disagree about it are an error."""
    merged: dict[str, _Prior] = {}
    first_in: dict[str, int] = {}
    for number, part in enumerate(parts, 1):
        for name in part.names:
            first = first_in.setdefault(name, number)
            old, new = merged.get(name), part.priors.get(name)
            if new is not None:
                merged.setdefault(name, new)
            if first == number or (name in measured and (old is None or new is None)):
                continue
            if part.joint.priors is None or parts[first - 1].joint.priors is None:
                raise InputError(
                    f"Measurements {first} and {number} share '{name}', but it is not known "
                    "whether both hold its prior. List the priors in from_minuit(priors=...)."
                )
            if not _agree(old, new):
                raise InputError(
                    f"'{name}' has {_describe(old)} in measurement {first}, but {_describe(new)} "
                    f"in measurement {number}. If they are different things, list it in separate."
                )
    return merged


def _agree(old: _Prior | None, new: _Prior | None) -> bool:
    if old is None or new is None:
        return old is new
    return (
        np.allclose(old[:2], new[:2], rtol=0, atol=_SAME * old.width)
        and old.links.keys() == new.links.keys()
        and all(np.isclose(p, new.links[name], _SAME, 0) for name, p in old.links.items())
    )


def _describe(prior: _Prior | None) -> str:
    if prior is None:
        return "no prior"
    partners = f" correlated with {listing(prior.links, 3)}" if prior.links else ""
    return f"the prior {prior.centre:.7g} ± {prior.width:.7g}{partners}"


def _notes(parts: Sequence[_Part], apart: Sequence[str]) -> tuple[str, ...]:
    times = Counter(name for part in parts for name in part.names)
    common = [name for name, count in times.items() if count > 1]
    notes = [f"{len(parts)} measurements share {listing(common) or 'no parameter'}."]
    if apart:
        notes.append(f"Kept apart despite their names: {listing(apart)}.")
    for number, part in enumerate(parts, 1):
        fit = part.joint.fit
        if fit and (frozen := [name for name in (*fit.fixed, *fit.held) if name in times]):
            notes.append(
                f"Measurement {number} has {listing(frozen)} frozen, and so says nothing on it."
            )
    return tuple(notes)


def _compatibility(
    parts: Sequence[_Part], priors: dict[str, _Prior], measured: set[str]
) -> Comparison:
    """dᵀV⁻¹d, for the differences d between the measurements' estimates of what they share.

    Two estimates are correlated through the auxiliary measurements they share, by C₁ P C₂.
    """
    table = _as_priors(priors)
    whitening = np.linalg.cholesky(_unit_diagonal(table)) * np.sqrt(table.curvatures)[:, None]
    offsets = np.cumsum([0, *(len(part.names) for part in parts)])
    # How each estimate follows the auxiliary measurements, each in units of its width.
    response = np.zeros((offsets[-1], len(priors)))
    for part, start, stop in zip(parts, offsets, offsets[1:], strict=False):
        own = part.joint.full.matrix[:, positions(part.priors, part.names)]
        response[start:stop] = own @ whitening[positions(part.priors, table.names)]
    covariance = response @ response.T
    for part, start, stop in zip(parts, offsets, offsets[1:], strict=False):
        covariance[start:stop, start:stop] = part.joint.full.matrix

    names = [name for part in parts for name in part.names]
    first: dict[str, int] = {}
    pairs = [(first[n], row) for row, n in enumerate(names) if first.setdefault(n, row) != row]
    result = Comparison(0.0, 0)
    if not pairs:
        return result
    one, other = np.array(pairs).T
    estimates = np.concatenate([part.joint.full.values for part in parts])
    differences = estimates[one] - estimates[other]
    half = covariance[one] - covariance[other]
    spread = half[:, one] - half[:, other]
    is_free = np.array([names[row] in measured or names[row] not in priors for row in one])
    errors = np.sqrt(np.diag(covariance))[one]
    differences, spread = differences / errors, spread / np.outer(errors, errors)

    # First the freely measured quantities, then what the constrained ones add to them.
    for chosen, floor in ((is_free, 1e-13), (~is_free, _INFORMATIVE)):
        variances, directions = np.linalg.eigh(spread[np.ix_(chosen, chosen)])
        axes = directions[:, variances > floor] / np.sqrt(variances[variances > floor])
        pulls, explained = differences[chosen] @ axes, spread[:, chosen] @ axes
        differences, spread = differences - explained @ pulls, spread - explained @ explained.T
        result = replace(
            result, chi2=result.chi2 + float(pulls @ pulls), ndf=result.ndf + len(pulls)
        )
    return result


def _unit_diagonal(priors: Priors) -> Array:
    """The priors' precision scaled to a unit diagonal; a Poisson term with no count is flat."""
    scales = np.sqrt(np.where(priors.curvatures > 0, priors.curvatures, 1.0))
    scaled = priors.precision().toarray() / np.outer(scales, scales)
    np.fill_diagonal(scaled, 1.0)
    return scaled
