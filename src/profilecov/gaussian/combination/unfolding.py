"""Bringing back the nuisance parameters that were profiled inside a fit's constraints."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from profilecov.gaussian.combination.quadratics import (
    Quadratic,
    common_bounds,
    gaussian_term,
    minimized,
)
from profilecov.gaussian.joint import JointCovariance
from profilecov.provenance.merging import Part, merged
from profilecov.provenance.record import Input


def with_shared_unfolded(joints: Sequence[JointCovariance]) -> list[JointCovariance]:
    """The fits, with the nuisance parameters of their constraints if another one has any."""

    def is_shared(entry: Input) -> bool:
        others = [joint for joint in joints if entry not in joint.origin.inputs]
        theirs = {n for j in others for n in (*j.names, *j.nuisance_names, *j.origin.hidden)}
        return not theirs.isdisjoint(entry.profiled | entry.nuisances)

    unfolded = []
    for joint in joints:
        # An input may have inputs of its own.
        while any(_can_unfold(joint, entry) and is_shared(entry) for entry in joint.origin.inputs):
            joint = _unfolded(joint)
        unfolded.append(joint)
    return unfolded


def _can_unfold(joint: JointCovariance, entry: Input) -> bool:
    """Not if the fit has frozen one of the constrained parameters, or the input a dropped one."""
    if entry.joint is None or entry.joint.inherited or joint.priors is None:
        return False
    dropped = set(entry.joint.stat.pressing).difference(entry.aliases)
    return entry.names <= set(joint.priors.names) and not dropped


def _unfolded(joint: JointCovariance) -> JointCovariance:
    """A constrained fit, extended by the parameters θ that its constraints had profiled.

    The fit saw only the quantities y of such a constraint, so L(x, θ) = L(x) p(θ | y), where
    p(θ | y) = p(y, θ) / p(y) comes from the constraint's joint covariance.
    """
    entries = [entry for entry in joint.origin.inputs if _can_unfold(joint, entry)]
    on = frozenset().union(*(entry.names for entry in entries))
    others = tuple(entry for entry in joint.origin.inputs if entry not in entries)
    own = replace(joint.origin, inputs=others, nuisances=joint.origin.nuisances - on)
    own = replace(own, priors=own.priors and own.priors.without(on)).folded(on)
    own = replace(own, data_ids=own.data_ids.difference(*(entry.data_ids for entry in entries)))
    names = list(joint.full.names)
    records, terms = [Part("the fit", joint.full.names, own)], [gaussian_term(joint)]
    bounds = [(joint.full.names, joint.full.bounds)]
    for entry in entries:
        inner, seen = entry.joint.full, entry.names | entry.profiled
        here = {there: name for there, name in entry.aliases.items() if name in seen}
        for there in (*inner.names, *sorted(inner.origin.hidden)):
            if there not in here:  # Nothing else can share it, so its name need only be new.
                here[there] = f"{there} (in {min(entry.data_ids, default='a prior')})"
        members = tuple(here[there] for there in inner.names)
        rows = [row for row, name in enumerate(members) if name in entry.names]
        marginal = linalg.inv(inner.matrix[np.ix_(rows, rows)])
        terms.append(gaussian_term(entry.joint)._replace(names=members))
        terms.append(Quadratic([members[row] for row in rows], -marginal, inner.centre[rows]))
        records.append(Part("its constraint", members, entry.joint.origin.renamed(here)))
        bounds.append((members, inner.bounds))
        names += [name for name in members if name not in entry.names]
    origin = replace(
        merged(records, "Combine those measurements first."), kept_apart=own.kept_apart
    )
    whole = minimized(terms, common_bounds(bounds, names), names, joint.names, origin)
    return replace(whole, fit=joint.fit)
