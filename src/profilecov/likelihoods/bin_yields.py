"""Bin yields ν as the measured quantities, by linear error propagation.

Their covariance is Δ K Δᵀ, with Δ = ∂ν/∂θ and the covariance K of θ before or after a fit.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from shlex import quote
from typing import Any, TypeAlias

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.square_root import SquareRoot
from profilecov.errors import FitError, InputError, listing, naming, require_memory
from profilecov.fitting.curvature import roles_at
from profilecov.fitting.objective import TINY
from profilecov.fitting.threads import numerics
from profilecov.histfactory.description import Channel, Sample
from profilecov.histfactory.model import Model
from profilecov.histfactory.rates import NO_YIELD
from profilecov.likelihoods.building import as_compiled, with_model_options
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.expansion import Expansion, chosen, describe_priors
from profilecov.names import Patterns, matching
from profilecov.workspaces.options import asks_for_asimov

# The yields at some parameters, and their slopes along those that a mask marks.
_Linearized: TypeAlias = Callable[[Array, Array], tuple[Covariance, Array]]
# Stands in where no channel is left to fit: nothing depends on it.
_NO_CHANNEL = Channel("none", [Sample("none", [1.0])], [1.0])
# A relative step that lifts a slope well above rounding, and stays where formulas are defined.
_ASIDE = 1e-3


@with_model_options
def from_pyhf_bins(
    source: Any,
    *,
    postfit: bool = False,
    channels: Patterns | None = None,
    samples: Patterns | None = None,
    counting_noise: bool = False,
    **options: Any,
) -> JointCovariance:
    """The joint covariance of the expected bin yields and the nuisance parameters.

    The yields are named like "SR[0]". The shifts are their derivatives by each parameter.

    Parameters
    ----------
    source, **options
        As for `from_pyhf`.
    postfit
        Take the nuisance parameters and their covariance from the fit to all the data. Otherwise
        the chosen channels' data are not used, and the parameter of interest is held at its
        start. The nuisance parameters then follow their priors or, if the yields depend on one
        that has none, a fit to the other channels.
    channels, samples
        Names or patterns of the channels to keep, and of the samples to sum; by default all.
    counting_noise
        Put the yields on the diagonal of `stat`, which is otherwise zero. Pre-fit, that gives the
        covariance for a χ² of the data.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> bins = pc.from_pyhf_bins(model, samples="background")
    >>> bins.values.round(3), bins.errors.round(3)
    (array([50.]), array([5.]))
    """
    is_model = hasattr(source, "logpdf") and not postfit
    has_data = options.get("data") is not None or asks_for_asimov(options.get("asimov"))
    if without_data := is_model and not has_data:
        options["asimov"] = True  # The priors need none.
    likelihood = as_compiled(source, **options)
    likelihood = replace(likelihood, asimov=None) if without_data else likelihood
    model = likelihood.model
    with naming(likelihood.label), numerics():
        kept = _chosen_channels(model, channels)
        bins, names = _bins_of(model, kept)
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
            shifts[np.abs(shifts) < NO_YIELD] = 0.0
            return _counting(yields, names, counting_noise), shifts[:, varying]

        if postfit:
            note = (
                "Post-fit yields are correlated with the data: this gives no valid χ² of the data."
            )
            return _at_fit(likelihood.expand([]), linearized, note)

        held = _held(likelihood)
        normalisations = ~likelihood.settings.fixed & np.isinf(model.widths) & ~held
        normalisations &= _moving(likelihood, bins, cells)
        if not normalisations.any() and (model.constraints.measured < len(model.names)).all():
            return _at_priors(likelihood, linearized, held)
        others = [name for name in model.channels if name not in kept]
        if others and without_data:
            raise InputError(
                f"{listing(chosen(model.names, normalisations))} must be fitted on the other "
                "channels, but a pyhf.Model holds no data. Give data=, or asimov=True."
            )
        expansion = _fit_elsewhere(likelihood, others, normalisations, held)
        note = f"The nuisance parameters are fitted on {listing(others) or 'their priors'} alone."
        return _at_fit(expansion, linearized, note, *_held_notes(likelihood, held))


def _chosen_channels(model: Model, channels: Patterns | None) -> list[str]:
    known = list(model.channels)
    kept = known if channels is None else [known[i] for i in matching(channels, known, "channel")]
    if not kept:
        raise InputError("Choose at least one channel.")
    return kept


def _bins_of(model: Model, kept: list[str]) -> tuple[Array, tuple[str, ...]]:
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


def _generic_point(likelihood: CompiledLikelihood) -> Array:
    """A point near the start, where no slope vanishes by accident, as that of c² does at zero."""
    settings = likelihood.settings
    x, inward = settings.inits, np.where(settings.inits < settings.upper, _ASIDE, -_ASIDE)
    step = inward * np.random.default_rng(0).uniform(0.5, 1, len(x)) * np.where(x, np.abs(x), 1)
    return settings.pinned().clip(x + step)


def _moving(likelihood: CompiledLikelihood, bins: Array, cells: Array | None) -> Array:
    """Which parameters the chosen yields depend on."""
    slopes = likelihood.model.linearized(_generic_point(likelihood), bins, cells)[1]
    return np.count_nonzero(~(np.abs(slopes) < NO_YIELD), axis=0) > 0


def _held(likelihood: CompiledLikelihood) -> Array:
    """The free parameters without a prior that are of interest, or define a quantity that is."""
    model = likelihood.model
    quantities = model.derived.extend(_generic_point(likelihood)[:, None])
    of_interest = np.zeros(len(quantities))
    for pattern in likelihood.pois:
        with suppress(InputError):  # A background-only workspace names a POI that it lacks.
            of_interest[matching(pattern, model.quantities)] = 1.0
    slopes = model.derived.chain(quantities, np.diag(of_interest)[of_interest > 0])
    return slopes.any(axis=0) & np.isinf(model.widths) & ~likelihood.settings.fixed


def _held_notes(likelihood: CompiledLikelihood, held: Array) -> list[str]:
    names, starts = chosen(likelihood.names, held), likelihood.settings.inits[held]
    if len(names) == 1:
        return [f"The parameter of interest {listing(names)} is held at {starts[0]:g}."]
    return [f"The parameters of interest {listing(names)} are held at their starts."] * bool(names)


def _fit_elsewhere(
    likelihood: CompiledLikelihood, others: list[str], normalisations: Array, held: Array
) -> Expansion:
    """Fit the other channels. Unlike a mask, this keeps the parameters that they do not use."""
    description, settings = likelihood.source().description, likelihood.settings
    channels = [channel for channel in description.channels if channel.name in others]
    rest = CompiledLikelihood.from_description(
        replace(description, channels=channels or [_NO_CHANNEL])
    )
    wanted = np.flatnonzero(normalisations).tolist()
    try:
        minimum = rest.minimize(settings.fixing(held, settings.inits[held]))
        if not (idle := normalisations & roles_at(minimum, wanted).unused).any():
            expansion = rest.expand(wanted, minimum)
            return (
                expansion
                if others
                else replace(
                    expansion, origin=replace(description.origin, priors=expansion.origin.priors)
                )
            )
        cause = "Those do not." if others else "Here every channel is chosen."
    except FitError as error:
        idle, cause = normalisations, str(error)
    names = chosen(likelihood.names, idle)
    held_at_one = dict.fromkeys(names[:12] or ["NAME"], 1)
    flags = " ".join(f"--fixed {quote(f'{name}=1')}" for name in held_at_one)
    raise InputError(
        f"The yields depend on {listing(names, 12)}, which no prior constrains, so the channels "
        f"that are not chosen must determine the value. {cause} Choose channels (--channel) "
        f"that leave the control regions out, or hold it with fixed={held_at_one} ({flags})."
    )


def _at_fit(expansion: Expansion, linearized: _Linearized, *notes: str) -> JointCovariance:
    varying = expansion.roles.varying
    joint = expansion.joint_of(*linearized(expansion.roles.x, varying), varying, notes)
    if not expansion.constrained:
        return joint
    slopes = np.array(list(expansion.constrained.values()))[:, varying]
    cross = slopes @ joint.cross_covariance.T
    return replace(joint, inherited=dict(zip(expansion.constrained, cross, strict=True)))


def _at_priors(
    likelihood: CompiledLikelihood, linearized: _Linearized, held: Array
) -> JointCovariance:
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
    notes += _held_notes(likelihood, held)
    stat, shifts = linearized(x, varying)
    origin = replace(likelihood.constraints_origin, priors=priors, is_statistical=True)
    return JointCovariance(stat, shifts, priors.names, x[varying], root, origin, notes=tuple(notes))
