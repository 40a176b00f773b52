"""The goodness of a fit, against the saturated model."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from profilecov.fitting.minimum import Minimum
from profilecov.histfactory.nll import Nll
from profilecov.plugins.cabinetry.calls import log
from profilecov.workspaces.built_model import constraints_of


def saturated_p_value(model: Any, data: Any, minimum: Minimum) -> float:
    """The χ² probability of −2 ln L above that of a model which matches every datum.

    The degrees of freedom are the bins and the constraints, less the free parameters. The
    constraint of a fixed parameter does not count.
    """
    terms, bins, fixed = constraints_of(model), model.config.nmaindata, minimum.settings.fixed
    data = np.concatenate([data, model.config.auxdata]) if len(data) == bins else data
    # The saturated value needs no yields, so a model that cannot be compiled has one too.
    outline: Any = SimpleNamespace(bin_count=bins, constraints=terms)
    saturated = Nll.on(outline, np.array(data, dtype=float)).constant[0]

    constrained = np.isfinite(terms.widths(max(len(fixed), terms.measured.max(initial=0) + 1)))
    constrained[: len(fixed)] &= ~fixed
    freedom = bins + constrained.sum() - (~fixed).sum()
    if freedom <= 0:
        log.warning("A fit with %d degrees of freedom has no goodness of fit.", freedom)
        return math.nan
    chi2 = max(2 * (minimum.nll - saturated), 0.0)
    p_value = float(chdtrc(freedom, chi2))
    log.info("goodness of fit: p = %.4g (%.4g for %d degrees of freedom)", p_value, chi2, freedom)
    return p_value
