"""Bin yields as the measured quantities."""

from typing import Any

import numpy as np

from profilecov.errors import InputError, listing, naming, require_memory
from profilecov.fitting.objective import TINY
from profilecov.fitting.threads import numerics
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import matching
from profilecov.gaussian.square_root import SquareRoot
from profilecov.histfactory.model import Model
from profilecov.inference.adapters import as_compiled
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.inference.expansion import chosen
from profilecov.inference.fittable import Patterns
from profilecov.inference.priors import describe_priors


def from_pyhf_bins(
    source: Any,
    *,
    postfit: bool = False,
    channels: Patterns = None,
    samples: Patterns = None,
    counting_noise: bool = False,
    **options: Any,
) -> JointCovariance:
    """The joint covariance of expected bin yields ν, named like "SR[0]", and θ, with Δ = ∂ν/∂θ.

    Parameters
    ----------
    source, **options
        As for `from_pyhf`.
    postfit
        Take θ and K from the fit. Otherwise they are the priors, and unconstrained parameters
        stay at their start values.
    channels, samples
        Names or patterns of the channels to keep, and of the samples to sum; by default all.
    counting_noise
        Set C_B = diag(ν) rather than zero. Pre-fit, that gives the covariance for a χ² of the data.
    """
    if hasattr(source, "logpdf") and not postfit and options.get("data") is None:
        options["asimov"] = True  # Nothing is fitted, so any data will do.
    likelihood = as_compiled(source, **options)
    model = likelihood.model
    with naming(likelihood.label), numerics():
        bins, names = _chosen_bins(model, channels)
        cells = None if samples is None else _chosen_cells(model, samples)
        require_memory(
            4 * len(bins) * (len(bins) + len(model.names)),
            f"The covariance of {len(bins)} bins",
            "Choose fewer channels.",
        )

        def linearized(x: Array, varying: Array) -> tuple[Covariance, Array]:
            yields, shifts = model.linearized(x, bins, cells)
            if (on_kink := model.kinked & (x == 0)).any():
                shifts = (
                    shifts + model.linearized(np.where(on_kink, -TINY, x), bins, cells)[1]
                ) / 2
            shifts[np.abs(shifts) < 1e-40] = 0.0
            return _counting(yields, names, counting_noise), shifts[:, varying]

        if not postfit:
            return _prefit(likelihood, linearized)
        solution = likelihood.expand([])
        notes = [
            "Post-fit yields are correlated with the data: this gives no valid χ² of the data."
        ]
        varying = solution.roles.varying
        return solution.joint_of(*linearized(solution.roles.x, varying), varying, notes)


def _chosen_bins(model: Model, channels: Patterns) -> tuple[Array, tuple[str, ...]]:
    known = list(model.channels)
    kept = known if channels is None else [known[i] for i in matching(channels, known, "channel")]
    if not kept:
        raise InputError("Choose at least one channel.")
    names = [f"{name}[{index}]" for name in kept for index in range(len(model.channels[name]))]
    if not set(names).isdisjoint(model.names):
        names = [f"yield {name}" for name in names]
    return np.concatenate([model.channels[name] for name in kept]), tuple(names)


def _chosen_cells(model: Model, samples: Any) -> Array:
    known = sorted({name for names in model.samples.values() for name in names})
    kept = {known[index] for index in matching(samples, known, "sample")}
    return np.concatenate(
        [
            np.repeat([name in kept for name in model.samples[channel]], len(bins))
            for channel, bins in model.channels.items()
        ]
    )


def _counting(yields: Array, names: tuple[str, ...], noise: bool) -> Covariance:
    if noise and yields.min() < 0:
        raise InputError(
            f"The yield of '{names[yields.argmin()]}' is {yields.min():g}, which has no counting "
            "noise. Choose other samples, or leave the noise out."
        )
    return Covariance._computed(np.diag(yields * noise + 0.0), yields, names)


def _prefit(likelihood: CompiledLikelihood, linearized: Any) -> JointCovariance:
    model, x, free = likelihood.model, likelihood.settings.inits.copy(), ~likelihood.settings.fixed
    varying = free & np.isfinite(model.widths)
    auxdata = likelihood.data[model.bin_count :]
    for _ in range(2):  # A Poisson term's curvature is wanted at its centre, known after one pass.
        priors = describe_priors(model.constraints, auxdata, x, model.names, varying, model.per_bin)
        x[varying] = priors.centres
    root = SquareRoot.diagonal(priors.widths.copy())
    if len(priors.links):
        root = SquareRoot.dense(np.linalg.inv(np.linalg.cholesky(priors.precision().toarray())).T)
    notes = [f"Fixed and left out: {listing(chosen(model.names, ~free))}."] * bool((~free).any())
    if unconstrained := chosen(model.names, free & ~varying):
        notes.append(f"With no prior, frozen at their start values: {listing(unconstrained)}.")
    stat, shifts = linearized(x, varying)
    return JointCovariance(stat, shifts, priors.names, x[varying], root, priors, notes=tuple(notes))
