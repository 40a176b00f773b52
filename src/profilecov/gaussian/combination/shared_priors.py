"""The one prior of each parameter, from measurements that may each hold a copy of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from profilecov.errors import InputError, listing
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.origin import prior_ids
from profilecov.gaussian.priors import NO_PRIORS, Priors

_SAME = 1e-6


class _Prior(NamedTuple):
    centre: float
    width: float
    curvature: float
    per_bin: bool
    links: dict[str, float]


def _by_name(priors: Priors) -> dict[str, _Prior]:
    names, columns = (
        priors.names,
        (priors.centres, priors.widths, priors.curvatures, priors.per_bin),
    )
    by_name = {name: _Prior._make([*row, {}]) for name, *row in zip(names, *columns, strict=True)}
    for first, second, entry in priors.links:
        by_name[names[int(first)]].links[names[int(second)]] = entry
    return by_name


def _as_priors(by_name: dict[str, _Prior], groups: Mapping[str, str]) -> Priors:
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
        groups,
    )


def merged_priors(joints: Sequence[JointCovariance], measured: set[str]) -> Priors:
    """Each parameter's one prior. Measurements that disagree about it are an error."""
    merged: dict[str, _Prior] = {}
    first_in: dict[str, int] = {}
    groups: dict[str, str] = {}
    for number, joint in enumerate(joints, 1):
        own = _by_name(joint.priors or NO_PRIORS)
        groups.update((joint.priors or NO_PRIORS).groups)
        for name in (*joint.names, *joint.nuisance_names):
            first = first_in.setdefault(name, number)
            old, new = merged.get(name), own.get(name)
            if new is not None:
                merged[name] = new if old is None else _common(old, new)
            if first == number or (name in measured and (old is None or new is None)):
                continue
            if joint.priors is None or joints[first - 1].priors is None:
                raise InputError(
                    f"Measurements {first} and {number} share '{name}', but it is not known "
                    "whether both hold its prior. List the priors in from_minuit(priors=...)."
                )
            if not _agree(old, new):
                raise InputError(
                    f"'{name}' has {_describe(old)} in measurement {first}, but {_describe(new)} "
                    f"in measurement {number}. If they are different things, list it in separate."
                )
    return _as_priors(merged, groups)


def data_counted(joints: Sequence[JointCovariance]) -> Iterator[frozenset[str]]:
    """The data that each measurement adds: not those of a prior that merges with an earlier one."""
    earlier: set[str] = set()
    for joint in joints:
        frozen = (*joint.fit.fixed, *joint.fit.held) if joint.fit else ()
        own = prior_ids(joint.data_ids, {*(joint.priors or NO_PRIORS).names, *frozen})
        yield joint.data_ids.difference(*(own[mark] for mark in earlier.intersection(own)))
        earlier.update(own)


def _common(old: _Prior, new: _Prior) -> _Prior:
    """A Poisson term's curvature depends on the fit. Shared, it takes one that favours no fit."""
    if old.links or (not old.per_bin and np.isclose(old.curvature, new.curvature, _SAME, 0)):
        return old
    return old._replace(curvature=old.width**-2)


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
