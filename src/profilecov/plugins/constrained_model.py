"""A pyhf model in which some parameters share one multivariate normal constraint."""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyhf
from pyhf.parameters.paramsets import constrained_paramset
from pyhf.probability import Independent, Normal, Poisson, Simultaneous
from pyhf.tensor.common import _TensorViewer, _tensorviewer_from_sizes

from profilecov.errors import InputError, listing
from profilecov.gaussian.arrays import Array
from profilecov.histfactory.constraints import Constraints, Multivariate, Terms
from profilecov.workspaces.built_model import constraints_of


class ConstrainedModel(pyhf.Model):
    """`model`, with the constraints of `parameters` replaced by N(centre | x, L Lᵀ).

    As in any pyhf model, a constrained parameter set has one auxiliary datum per parameter. Where
    an unconstrained set is covered only in part, the other data are placeholders with no effect.
    """

    def __init__(self, model: Any, parameters: Array, centre: Array, cholesky: Array) -> None:
        old, names = constraints_of(model), model.config.par_names
        for block in old.multivariate:
            if (twice := np.intersect1d(block.parameters, parameters)).size:
                raise InputError(
                    f"{listing(names[index] for index in twice)} already has a multivariate "
                    "constraint. Merge the measurements with combine, and constrain once."
                )
        self.__dict__.update(vars(model))
        config = self._config = copy.copy(model.config)
        config.par_map = copy.deepcopy(config.par_map)

        replaced = np.isin(np.arange(config.npars), parameters)
        touched = [name for name in config.par_order if replaced[config.par_slice(name)].any()]
        constrained = {*config.auxdata_order, *touched}
        order = [name for name in config.par_order if name in constrained]
        measured = np.concatenate([np.arange(config.npars)[config.par_slice(n)] for n in order])

        def kept(terms: Terms) -> Terms:
            stays = ~replaced[terms.parameters]
            indices = terms.parameters[stays]
            return Terms(indices, np.searchsorted(measured, indices), terms.scales[stays])

        blocks = [*((b.parameters, b.cholesky) for b in old.multivariate), (parameters, cholesky)]
        terms = Constraints(
            kept(old.normal),
            kept(old.poisson),
            tuple(Multivariate(p, np.searchsorted(measured, p), factor) for p, factor in blocks),
            measured,
        )
        auxdata = np.array(config.suggested_init(), dtype=float)
        auxdata[old.measured] = config.auxdata
        auxdata[parameters] = centre
        config.set_auxinfo(auxdata[measured].tolist(), order)
        for name in touched:
            entry = config.par_map[name]
            entry["paramset"] = _ParameterSet(entry["paramset"], entry["slice"], terms, auxdata)

        sets = map(config.param_set, order)
        factors = [f for entry in sets if entry.pdf_type == "poisson" for f in entry.factors]
        self.constraint_model = _ConstraintModel(terms, factors)
        sizes = [config.nmaindata, config.nauxdata]
        self.fullpdf_tv = _tensorviewer_from_sizes(sizes, ["main", "aux"], None)


class _ParameterSet(constrained_paramset):
    """Tells pyhf's clients each parameter's own centre and width."""

    def __init__(self, old: Any, part: slice, terms: Constraints, auxdata: Array) -> None:
        self.__dict__.update(vars(old))
        factors = np.ones(len(auxdata))
        factors[terms.poisson.parameters] = terms.poisson.scales
        has_poisson = np.isin(np.arange(len(auxdata))[part], terms.poisson.parameters).any()
        self.constrained = True
        self.pdf_type = "poisson" if has_poisson else "normal"
        self.auxdata, self.factors = auxdata[part].tolist(), factors[part].tolist()
        self.sigmas = np.nan_to_num(terms.widths(len(auxdata))[part], posinf=0.0).tolist()

    def width(self) -> list[float]:
        return self.sigmas


class _ConstraintModel:
    """The constraint terms in pyhf's tensors, so that every backend can differentiate them."""

    def __init__(self, terms: Constraints, factors: list[float]) -> None:
        self.terms = terms
        # cabinetry's goodness of fit reads the Poisson sets' factors from here.
        self.constraints_poisson = SimpleNamespace(batched_factors=np.array([factors]))
        used = [
            terms.normal.data,
            terms.poisson.data,
            *(block.data for block in terms.multivariate),
        ]
        self._placeholders = np.setdiff1d(np.arange(len(terms.measured)), np.concatenate(used))
        self._viewer = _TensorViewer([p.tolist() for p in (*used, self._placeholders) if len(p)])

    def has_pdf(self) -> bool:
        return True

    def make_pdf(self, pars: Any) -> Simultaneous:
        tensors, terms = pyhf.tensorlib, self.terms

        def values(indices: Array) -> Any:
            return tensors.gather(tensors.astensor(pars), tensors.astensor(indices, dtype="int"))

        pdfs = []
        if len(terms.normal.data):
            sigmas = tensors.astensor(terms.normal.scales)
            pdfs.append(Independent(Normal(values(terms.normal.parameters), sigmas)))
        if len(terms.poisson.data):
            factors = tensors.astensor(terms.poisson.scales)
            pdfs.append(Independent(Poisson(values(terms.poisson.parameters) * factors)))
        pdfs += [
            _MultivariateNormal(values(block.parameters), block) for block in terms.multivariate
        ]
        if len(self._placeholders):
            pdfs.append(_Placeholder(values(terms.measured[self._placeholders])))
        return Simultaneous(pdfs, self._viewer)

    def logpdf(self, auxdata: Any, pars: Any) -> Any:
        return self.make_pdf(pars).log_prob(auxdata)


class _Placeholder:
    """Data that follow their parameters and say nothing about them."""

    def __init__(self, mean: Any) -> None:
        self._mean = mean

    def expected_data(self) -> Any:
        return self._mean

    def log_prob(self, value: Any) -> Any:
        return 0.0 * pyhf.tensorlib.sum(value, axis=-1)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Any:
        return self._mean + pyhf.tensorlib.zeros((*sample_shape, 1))


class _MultivariateNormal:
    def __init__(self, mean: Any, block: Multivariate) -> None:
        self._mean, self._block = mean, block

    def expected_data(self) -> Any:
        return self._mean

    def log_prob(self, value: Any) -> Any:
        pulls = _times(self._block.whitening, value - self._mean)
        return -0.5 * pyhf.tensorlib.sum(pulls * pulls, axis=-1) - self._block.log_normalisation

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Any:
        ones = pyhf.tensorlib.ones((len(self._block.data),))
        noise = Normal(0.0 * ones, ones).sample(sample_shape)
        return self._mean + _times(self._block.cholesky, noise)


def _times(matrix: Array, vectors: Any) -> Any:
    return pyhf.tensorlib.einsum("ij,...j->...i", pyhf.tensorlib.astensor(matrix), vectors)
