"""Uncertainties that scale with the prediction: the t₀ method of Ball et al., arXiv:0912.2276.

A χ² whose covariance followed the parameters would favour predictions that inflate the errors. So
the covariance is built from a fixed prediction t₀, and whole fits are repeated until t₀ is the
fitted prediction. That happens when the user's `Minuit` first calls the cost, with its other terms,
fixed parameters and limits. The `Minuit` then sees an ordinary χ².
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np
from iminuit import Minuit

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.errors import FitError, InputError, listing
from profilecov.likelihoods.iminuit_private import InnerMinuit, MinuitCall, minuit_call

# Half steps close a gap of 1σ to the limit below in some twenty rounds, unless they never do.
_MOST_ROUNDS = 60
# Each full step shrinks the gap by about the relative error. One that needs more is swinging.
_UNDAMPED_ROUNDS = 8
# In units of each quantity's error: far below what MIGRAD's default tolerance leaves of a fit.
_SETTLED = 1e-5

# While fits are being repeated: the latest prediction of each covariance that takes part.
_predictions: ContextVar[dict["ScaledCovariance", Array] | None] = ContextVar("t0", default=None)

# Minuit's tolerance at which a fit is about as near to its minimum as that.
_TOLERANCE = 1e-6


class ScaledCovariance:
    """C(t₀) = C − M + M ∘ (r rᵀ), where the named sources make M, and r = t₀ / values."""

    def __init__(self, covariance: Covariance, sources: str | Iterable[str]) -> None:
        self._covariance, self._scaled = covariance, covariance.from_sources(sources)
        self._values = covariance._require_values("uncertainties that scale")
        if (undefined := (self._values == 0) & (np.diag(self._scaled) > 0)).any():
            raise InputError(
                f"{listing(np.array(covariance.names)[undefined])} is measured as zero, so its "
                "uncertainty is no fraction of it. Leave it out with select, or keep these "
                "sources additive."
            )
        self._call: MinuitCall | None = None
        self._t0: Array | None = None
        self._current = covariance

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_call": None}

    def for_call(self, prediction: Array, alone: Callable[[], Minuit] | None) -> Covariance:
        """The covariance to use for this evaluation.

        Before any `Minuit` has called, t₀ comes from the fit that `alone` makes. Without that it
        is the prediction itself.
        """
        if (predictions := _predictions.get()) is not None:
            if self not in predictions:
                self._move_to(self._values)
            predictions[self] = prediction
        elif (call := minuit_call()) is not None:
            if self._is_stale(call):
                for member in (self, *_iterate(call.minuit)):
                    member._call = call
        elif self._t0 is None:
            if alone is None:
                return self._at(prediction)
            _iterate(alone())
        return self._current

    def _is_stale(self, call: MinuitCall) -> bool:
        """A new minimisation gets a new t₀. HESSE and MINOS keep that of their own `Minuit`."""
        if self._call is None or call.minuit is not self._call.minuit:
            return True
        return call.minimizes and call.identity is not self._call.identity

    def _at(self, t0: Array) -> Covariance:
        ratio = np.divide(t0, self._values, out=np.ones(len(t0)), where=self._values != 0)
        matrix = self._covariance.matrix + self._scaled * (np.outer(ratio, ratio) - 1)
        return self._covariance._with_matrix(matrix)

    def _move_to(self, t0: Array) -> None:
        self._t0, self._current = t0, self._at(t0)

    def _follow(self, prediction: Array, share: float) -> float:
        """Move t₀ towards the prediction, and return how far it was from it."""
        assert self._t0 is not None
        gap = prediction - self._t0
        self._move_to(self._t0 + share * gap)
        return float(np.abs(gap / self._covariance.errors).max())


def _iterate(minuit: Minuit) -> list[ScaledCovariance]:
    """Repeat a copy of the fit until each t₀ in it is its own prediction, and list those."""
    predictions: dict[ScaledCovariance, Array] = {}
    token, x = _predictions.set(predictions), np.array(minuit.values)
    try:
        for number in range(_MOST_ROUNDS):
            if minuit.nfit:
                x = _refit(minuit, x)
            minuit.fcn(x)
            # Half steps end the swings that very large uncertainties can set off.
            share = 1.0 if number < _UNDAMPED_ROUNDS else 0.5
            gaps = [member._follow(fitted, share) for member, fitted in predictions.items()]
            if max(gaps, default=0.0) < _SETTLED:
                return list(predictions)
        raise FitError(
            f"The multiplicative uncertainties did not settle in {_MOST_ROUNDS} fits: the "
            "prediction keeps moving. Start nearer the minimum, or keep a source additive."
        )
    except BaseException:
        for member in predictions:
            member._t0, member._call = None, None
        raise
    finally:
        _predictions.reset(token)


def _refit(minuit: Minuit, start: Array) -> Array:
    copy = InnerMinuit(minuit.fcn.__call__, start, name=minuit.parameters)
    copy.errordef, copy.tol = minuit.errordef, _TOLERANCE
    copy.limits, copy.fixed, copy.errors = minuit.limits[:], minuit.fixed[:], minuit.errors[:]
    return np.array(copy.migrad(iterate=2).values)
