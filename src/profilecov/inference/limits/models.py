"""What a test needs of a model beyond its fits, whether it is compiled or only pyhf knows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError
from profilecov.fitting.minimum import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.histfactory.nll import Nll
from profilecov.inference.fittable import Fittable
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.inference.likelihoods.tied import TiedLikelihood

if TYPE_CHECKING:
    from profilecov.inference.blackbox.pyhf_logpdf import PyhfBlackBox

# In reaches. Even 1/√L has then come within a thousandth of a σ of its end.
_AS_GOOD_AS_INFINITE = 1e8


@dataclass(frozen=True)
class Compiled:
    """A compiled likelihood, which fits any mixture of data sets at once."""

    likelihood: CompiledLikelihood

    @property
    def is_plain(self) -> bool:
        """Whether it has no formula, which could mean nothing beyond the bounds."""
        return len(self.likelihood.model.quantities) == len(self.likelihood.names)

    def is_coefficient(self, index: int) -> bool:
        """Whether a parameter moves the yields through a formula."""
        link, scales = self.likelihood.model.formulas, self.likelihood.coefficients
        if link is None or scales is None:
            return False
        return index in link.inputs and bool(scales.sensitivities[link.outputs].any())

    def confined(self, settings: Settings, index: int) -> Settings:
        """`settings`, less any values of a parameter that its formula does not have."""
        likelihood = self.likelihood
        if not isinstance(likelihood, TiedLikelihood) or index < len(likelihood.plain.names):
            return likelihood.model.confined(settings)
        lower, upper, own = settings.lower.copy(), settings.upper.copy(), likelihood.settings
        for bounds in (lower, upper):
            bounds[index] = bounds[index].clip(own.lower[index], own.upper[index])
        return likelihood.model.confined(replace(settings, lower=lower, upper=upper))

    def far_null(self, index: int, sides: Sequence[int]) -> float | None:
        """For a parameter like a mass scale, a size that is as good as infinite and no signal.

        Its formulas level off, and either have no value at zero or vanish only far out.
        """
        if not self.is_coefficient(index):
            return None
        start, own = self.likelihood.settings.inits, np.arange(len(self.likelihood.names)) == index
        if self.is_defined(np.where(own, 0.0, start)) and not all(
            self.vanishes_at(index, side) for side in sides
        ):
            return None
        reach = self.likelihood.coefficients.reaches[index]  # type: ignore[union-attr]
        for far in reach * _AS_GOOD_AS_INFINITE ** np.arange(1, 5):  # A low power needs more.
            here, there = (self.yields(np.where(own, sides[-1] * f * far, start)) for f in (1, 10))
            if np.isfinite(here).all() and np.allclose(here, there, rtol=1e-6, atol=1e-9):
                return float(far)
        return None

    def vanishes_at(self, index: int, side: int) -> bool:
        """Whether the formulas that a coefficient moves vanish far out on one side, not at zero."""
        model, scales = self.likelihood.model, self.likelihood.coefficients
        assert model.formulas is not None
        assert scales is not None
        x = np.repeat(self.likelihood.settings.inits[:, None], 2, 1)
        x[index] = 0.0, side * _AS_GOOD_AS_INFINITE * scales.reaches[index]
        near, far = np.abs(model.formulas.functions.values(x[model.formulas.inputs])).T
        moved = (near != far) & (scales.sensitivities[model.formulas.outputs] > 0)
        return bool(moved.any() and np.all(far[moved] < 1e-6 * near[moved]))

    def yields(self, x: Array) -> Array:
        """The expected counts."""
        model = self.likelihood.model
        with numerics():
            return model.expected_data(x)[: model.bin_count]

    def is_defined(self, x: Array) -> bool:
        """Whether every formula has a value."""
        with numerics():
            return bool(np.isfinite(self.likelihood.model.derived.extend(x[:, None])).all())

    def asimov(self, x: Array) -> tuple[Array, float]:
        """The data expected at x, and their least −ln L, which needs no fit: it is at x."""
        data = self.likelihood.expected_data(x)
        return data, float(Nll.on(self.likelihood.model, data).constant[0])

    def refit(
        self,
        near: Minimum,
        index: int,
        values: Sequence[Sequence[float] | Array],
        other_data: Any,
        *,
        starts: Array | None,
        rough: bool,
    ) -> Minima:
        """Hold a parameter at `values[0]` on the observed data, and at `values[1]` on others."""
        data = None
        if len(values[1]):
            data = np.repeat([self.likelihood.data, other_data], list(map(len, values)), 0)
        held = np.concatenate(values)[:, None]
        return self.likelihood.refit(
            near, np.array([index]), held, starts=starts, search=not rough, data=data, rough=rough
        )


@dataclass(frozen=True)
class Uncompiled:
    """The same for a model with custom parts, through pyhf's `logpdf`."""

    likelihood: "PyhfBlackBox"
    is_plain = False

    def is_coefficient(self, index: int) -> bool:
        return False

    def confined(self, settings: Settings, index: int) -> Settings:
        return settings

    def far_null(self, index: int, sides: Sequence[int]) -> None:
        """Nothing says what the parameter does far out."""

    def vanishes_at(self, index: int, side: int) -> bool:
        return False

    def yields(self, x: Array) -> Array:
        return self.likelihood.expected_data(x)[: self.likelihood.model.config.nmaindata]

    def is_defined(self, x: Array) -> bool:
        return bool(np.isfinite(self.yields(x)).all())

    def asimov(self, x: Array) -> tuple[Array, float]:
        data = self.likelihood.expected_data(x)
        return data, self.likelihood.with_data(data).nll(x)

    def refit(
        self,
        near: Minimum,
        index: int,
        values: Sequence[Sequence[float] | Array],
        other_data: Any,
        *,
        starts: Array | None,
        rough: bool,
    ) -> Minima:
        other = self.likelihood.with_data(other_data) if len(values[1]) else self.likelihood
        split = (None, None) if starts is None else np.split(starts, [len(values[0])])
        return Minima.joined(
            [
                box.refit(
                    near, np.array([index]), np.reshape(held, (-1, 1)), starts=own, search=not rough
                )
                for box, held, own in zip((self.likelihood, other), values, split, strict=True)
            ]
        )


def tested_model(likelihood: Fittable) -> Compiled | Uncompiled:
    """The model of a likelihood that can say what data to expect."""
    if isinstance(likelihood, CompiledLikelihood):
        return Compiled(likelihood)
    if likelihood.engine == "minuit":
        raise InputError(
            "A Minuit does not say what data to expect without a signal, which a test needs. Give "
            "a workspace or a pyhf.Model, or take an interval from Profile."
        )
    return Uncompiled(likelihood)  # type: ignore[arg-type]
