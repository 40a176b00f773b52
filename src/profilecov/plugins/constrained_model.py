"""A pyhf model whose constraint terms are those of a description.

This is the one place that replaces parts of a model through pyhf's private interface.
"""

from copy import copy
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyhf
from pyhf.parameters.paramsets import constrained_paramset, unconstrained
from pyhf.probability import Independent, Normal, Poisson, Simultaneous
from pyhf.tensor.common import _TensorViewer, _tensorviewer_from_sizes

from profilecov.arrays import Array
from profilecov.errors import InputError
from profilecov.histfactory.constraints import Multivariate, compile_constraints
from profilecov.histfactory.description import Description, Parameter
from profilecov.plugins.constraint_terms import Straightened, constraints_by_name
from profilecov.workspaces.pyhf_internals import with_own_config

_NAMESPACES = {"numpy": "numpy", "jax": "jax.numpy"}


def constrained(model: Any, outline: Description) -> "ConstrainedModel":
    """`model` with the settings and constraints of `outline`. A subclass keeps its own methods."""
    kind = type(model)
    if not issubclass(kind, ConstrainedModel):
        bases = (ConstrainedModel, kind)
        kind = ConstrainedModel if kind is pyhf.Model else type(kind.__name__, bases, {})
    return kind(model, outline)


class ConstrainedModel(pyhf.Model):
    """What `constrain` makes of a `pyhf.Model`."""

    def __init__(self, model: Any, outline: Description) -> None:
        self.__dict__.update(vars(with_own_config(model)))
        config = self.config
        config._par_order = list(config.par_order)
        for parameter in outline.parameters[config.npars :]:
            _append(config, parameter)
        # It checks the number of parameters against its own configuration.
        self.main_model = copy(model.main_model)
        self.main_model.config = config

        terms = self.constraint_model = _ConstraintModel(outline)
        order: list[str] = []
        used = 0
        for name in config.par_order:
            entry = config.par_map[name]
            members = outline.parameters[entry["slice"]]
            if members[0].constraint is not None or members[0].name in terms.straightened:
                entry["paramset"] = _ConstrainedSet(entry["paramset"], terms, used)
                order, used = [*order, name], used + len(members)
            entry["paramset"].suggested_init = [member.init for member in members]
            entry["paramset"].suggested_bounds = [(m.lower, m.upper) for m in members]
        config.set_auxinfo(terms.auxdata.tolist(), order)
        sets = map(config.param_set, order)
        terms.factors = [f for entry in sets if entry.pdf_type == "poisson" for f in entry.factors]
        sizes = [config.nmaindata, config.nauxdata]
        self.fullpdf_tv = _tensorviewer_from_sizes(sizes, ["main", "aux"], None)

    def describe(self, description: Description) -> Description:
        """A description of this model's channels and settings, completed with its constraints."""
        own = self.constraint_model.outline
        data = dict(zip(own.auxdata_order or (), self.config.auxdata, strict=True))
        constraints = {
            name: constraint and constraint._replace(datum=data[name])
            for name, constraint in constraints_by_name(own).items()
        }
        return replace(
            description,
            parameters=[p._replace(constraint=constraints[p.name]) for p in description.parameters],
            functions=own.functions,
            function_constraints={name: constraints[name] for name in own.function_constraints},  # type: ignore[misc]
            multivariate=own.multivariate,
            auxdata_order=own.auxdata_order,
            origin=own.origin,
        )


def _append(config: Any, parameter: Parameter) -> None:
    """Give a model one more parameter, which no channel uses."""
    name, start = parameter.name, config.npars
    entry = unconstrained(
        name=name, n_parameters=1, inits=[], bounds=[], fixed=False, is_scalar=True
    )
    config.par_map[name] = {"slice": slice(start, start + 1), "paramset": entry}
    config.par_order.append(name)
    config.npars, config.parameters = start + 1, sorted(config.par_map)


class _ConstrainedSet(constrained_paramset):
    """Tells pyhf's clients each parameter's own datum and width, from the datum `first` on."""

    def __init__(self, old: Any, terms: "_ConstraintModel", first: int) -> None:
        self.__dict__.update(vars(old))
        part, poisson = slice(first, first + old.n_parameters), terms.compiled.poisson
        factors = np.full(len(terms.auxdata), np.nan)
        factors[poisson.data] = poisson.scales
        self.constrained = True
        self.pdf_type = "normal" if np.isnan(factors[part]).all() else "poisson"
        self.auxdata, self.sigmas = terms.auxdata[part].tolist(), terms.widths[part].tolist()
        self.factors = np.nan_to_num(factors[part], nan=1.0).tolist()

    def width(self) -> list[float]:
        return self.sigmas


class _ConstraintModel:
    """The constraint terms in pyhf's tensors, so that a backend can differentiate them."""

    factors: list[float]

    def __init__(self, outline: Description) -> None:
        self.outline = outline
        index = {name: number for number, name in enumerate(constraints_by_name(outline))}
        terms, self.auxdata = compile_constraints(outline, index)
        surrogates = [f for f in outline.functions if isinstance(f, Straightened)]
        self.compiled, self.straightened = terms, {n for f in surrogates for n in f.inputs}
        self._maps = [(f.surrogate.straightening, [index[n] for n in f.inputs]) for f in surrogates]
        widths = np.nan_to_num(terms.widths(len(index)), posinf=0.0)
        for functions in surrogates:
            widths[[index[name] for name in functions.names]] = functions.surrogate.errors
        self.widths = widths[terms.measured]
        used = [terms.normal.data, terms.poisson.data, *(term.data for term in terms.multivariate)]
        self._placeholders = np.setdiff1d(np.arange(len(terms.measured)), np.concatenate(used))
        self._viewer = _TensorViewer([p.tolist() for p in (*used, self._placeholders) if len(p)])

    @property
    def constraints_poisson(self) -> SimpleNamespace:
        """Where cabinetry's goodness of fit reads the Poisson sets' factors."""
        if self._maps:
            raise InputError(
                "cabinetry's goodness of fit takes each auxiliary datum for a parameter's value, "
                "which those of a surrogate are not. Use profilecov.cabinetry.fit."
            )
        return SimpleNamespace(batched_factors=np.array([self.factors]))

    def has_pdf(self) -> bool:
        return True

    def make_pdf(self, pars: Any) -> Simultaneous:
        tensors, terms = pyhf.tensorlib, self.compiled
        quantities = tensors.astensor(pars)

        def values(indices: Any) -> Any:
            return tensors.gather(quantities, tensors.astensor(indices, dtype="int"))

        for straightening, inputs in self._maps:
            quantities = tensors.concatenate(
                [quantities, straightening(values(inputs), _namespace())]
            )
        pdfs = []
        if len(terms.normal.data):
            sigmas = tensors.astensor(terms.normal.scales)
            pdfs.append(Independent(Normal(values(terms.normal.parameters), sigmas)))
        if len(terms.poisson.data):
            factors = tensors.astensor(terms.poisson.scales)
            pdfs.append(Independent(Poisson(values(terms.poisson.parameters) * factors)))
        pdfs += [_MultivariateNormal(values(term.parameters), term) for term in terms.multivariate]
        if len(self._placeholders):
            pdfs.append(_Placeholder(values(terms.measured[self._placeholders])))
        return Simultaneous(pdfs, self._viewer)

    def logpdf(self, auxdata: Any, pars: Any) -> Any:
        return self.make_pdf(pars).log_prob(auxdata)


def _namespace() -> Any:
    if (backend := pyhf.tensorlib.name) not in _NAMESPACES:
        raise InputError(f"A surrogate needs pyhf's numpy or jax backend, not {backend}.")
    return import_module(_NAMESPACES[backend])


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
    def __init__(self, mean: Any, term: Multivariate) -> None:
        self._mean, self._term = mean, term

    def expected_data(self) -> Any:
        return self._mean

    def log_prob(self, value: Any) -> Any:
        pulls = _times(self._term.whitening, value - self._mean)
        return -0.5 * pyhf.tensorlib.sum(pulls * pulls, axis=-1) - self._term.log_normalisation

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Any:
        ones = pyhf.tensorlib.ones((len(self._term.data),))
        noise = Normal(0.0 * ones, ones).sample(sample_shape)
        return self._mean + _times(self._term.cholesky, noise)


def _times(matrix: Array, vectors: Any) -> Any:
    return pyhf.tensorlib.einsum("ij,...j->...i", pyhf.tensorlib.astensor(matrix), vectors)
