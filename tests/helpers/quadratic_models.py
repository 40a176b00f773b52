"""Random models with quadratic formulas, and what a grid says of them.

The reference shares no code with profilecov. It evaluates the likelihood on a grid of the
coefficients, and polishes every local minimum of the grid by Newton steps.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from models import factor, histosys, sample, workspace
from scipy.ndimage import minimum_filter
from scipy.special import log_ndtr, xlogy

import profilecov as pc

# In −2 ln L for a fit, and relative to the level for an interval or a limit.
FIT_TOLERANCE, LEVEL_TOLERANCE = 1e-4, 0.01
_GRID_POINTS = {1: 1501, 2: 121, 3: 45}


@dataclass(frozen=True)
class Quadratic:
    """Bins that expect signal × (1 + linear·c + cᵀ square c) + background + shift × θ."""

    linear: np.ndarray
    square: np.ndarray
    signal: np.ndarray
    background: np.ndarray
    shift: np.ndarray
    counts: np.ndarray
    units: np.ndarray
    centre: float = 0.0

    @classmethod
    def random(cls, seed, coefficients=None, bins=None):
        rng = np.random.default_rng([20, seed])
        size = coefficients or int(rng.integers(1, 4))
        bins = bins or int(rng.integers(max(size - 1, 1), 7))
        roots = rng.normal(0, 0.4, (bins, size, size)) / size**0.5
        square = roots @ roots.swapaxes(1, 2) + 0.02 * np.eye(size)
        # As for an amplitude, the interference cannot make a factor negative.
        direction = rng.normal(size=(bins, size, 1))
        direction *= rng.uniform(0, 0.95, (bins, 1, 1)) / np.linalg.norm(direction, axis=1)[:, None]
        linear = 2 * (np.linalg.cholesky(square) @ direction)[:, :, 0]
        signal = 10 ** rng.uniform(1, 3.3, bins)
        background = signal * rng.uniform(0.1, 1.2, bins)
        shift = background * rng.uniform(-0.1, 0.1, bins) * rng.integers(2)
        units = 10 ** rng.uniform(-9, 9, size)
        model = cls(linear, square, signal, background, shift, 0 * signal, units)
        truth = np.append(rng.normal(0, 1.5, size) * rng.integers(2), rng.normal())
        return replace(model, counts=rng.poisson(model.yields(truth)).astype(float))

    @cached_property
    def likelihood(self):
        """The same model for profilecov, with each coefficient in its unit."""
        bins, names = (
            np.eye(len(self.signal)),
            [f"(c{i}/{u:.17g})" for i, u in enumerate(self.units)],
        )
        samples = [sample(f"s{k}", s * bins[k], factor(f"m{k}")) for k, s in enumerate(self.signal)]
        sides = self.background + self.shift, self.background - self.shift
        samples.append(sample("b", self.background, histosys("theta", *sides)))
        define = {
            f"m{k}": "1"
            + "".join(f" + ({b:.17g})*{c}" for b, c in zip(self.linear[k], names, strict=True))
            + "".join(
                f" + ({a:.17g})*{names[i]}*{names[j]}" for (i, j), a in np.ndenumerate(square)
            )
            for k, square in enumerate(self.square)
        }
        spec = workspace({"a": (self.counts, samples)}, poi="m0")
        return pc.Likelihood(spec, define=define, bounds={"theta": (None, None)})

    def own(self, x):
        """Rows of profilecov's parameters as ours: the coefficients in their units, then θ."""
        names = [*(f"c{i}" for i in range(len(self.units))), "theta"]
        return x[..., [self.likelihood.names.index(n) for n in names]] / np.append(self.units, 1)

    def factors(self, x):
        c = x[..., :-1]
        pairs = (c[..., :, None] * c[..., None, :]).reshape(*c.shape[:-1], c.shape[-1] ** 2)
        return 1 + c @ self.linear.T + pairs @ self.square.reshape(len(self.square), -1).T

    def yields(self, x):
        return self.signal * self.factors(x) + self.background + x[..., -1:] * self.shift

    def chi2(self, x):
        """−2 ln L above that of the saturated model."""
        yields, counts = self.yields(x).clip(1e-300), self.counts
        terms = yields - counts + xlogy(counts, counts) - counts * np.log(yields)
        return 2 * terms.sum(axis=-1) + (x[..., -1] - self.centre) ** 2

    def polished(self, x, held):
        """Newton's method from each row, with the first `held` parameters fixed."""
        size, lengths = len(self.units), np.array([1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 0])
        x, going = x.copy(), np.arange(len(x))
        for _ in range(200):
            here = x[going]
            yields, slopes = self.yields(here), np.zeros((len(here), len(self.signal), size + 1))
            slopes[..., :-1] = self.linear + 2 * np.einsum("kij,pj->pki", self.square, here[:, :-1])
            slopes[..., :-1] *= self.signal[:, None]
            slopes[..., -1], misses = self.shift, 1 - self.counts / yields
            gradient = np.einsum("pk,pki->pi", misses, slopes)
            hessian = np.einsum("pk,pki,pkj->pij", self.counts / yields**2, slopes, slopes)
            hessian[:, :-1, :-1] += 2 * np.einsum("pk,kij->pij", misses * self.signal, self.square)
            gradient[:, -1] += here[:, -1] - self.centre
            hessian[:, -1, -1] += 1
            values, vectors = np.linalg.eigh(hessian[:, held:, held:])
            along = np.einsum("pi,pij->pj", gradient[:, held:], vectors) / (np.abs(values) + 1e-3)
            trials = np.repeat(here[:, None], len(lengths), 1)
            trials[..., held:] -= np.einsum("pij,pj,l->pli", vectors, along, lengths)
            heights = self.chi2(trials)
            x[going] = trials[np.arange(len(here)), heights.argmin(axis=1)]
            if not len(going := going[heights[:, -1] - heights.min(axis=1) > 1e-9]):
                break
        return x

    @cached_property
    def axis(self):
        """Values of a coefficient that go well past all that the data allow."""
        needed = (self.counts + 12 * np.sqrt(self.counts)) / self.signal
        reach = 2.5 * np.sqrt((needed + 1) / np.linalg.eigvalsh(self.square)[:, 0]).min()
        return reach * np.sinh(np.linspace(-2, 2, _GRID_POINTS[len(self.units)])) / np.sinh(2)

    def minima(self, values=None):
        """The polished local minima of the grid, and which of the `values` of c0 each holds."""
        held, size = values is not None, len(self.units)
        axes = [values if held else self.axis, *[self.axis] * (size - 1), [self.centre]]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        heights = self.chi2(grid)
        is_lowest = heights == minimum_filter(heights, [1 if held else 3, *[3] * (size - 1), 1])
        return self.polished(grid[is_lowest], int(held)), np.nonzero(is_lowest)[0]

    def profile(self, values):
        """The least χ² at each value of c0, and the parameters there."""
        values = np.asarray(values)
        x, rows = self.minima(values)
        # A valley that is too narrow for the grid still leads from a free minimum or a neighbour.
        known = self.free_minima[:12]
        starts, owners = np.tile(known, (len(values), 1)), np.arange(len(values)).repeat(len(known))
        x = self._lowest(x, rows, starts, owners, values)
        rows, nearest = np.arange(len(values)), np.abs(values[:, None] - values).argsort()[:, :4]
        x = self._lowest(x, rows, x[nearest.ravel()], rows.repeat(nearest.shape[1]), values)
        # The first values are the ends under test, and get scattered starts as well.
        owners = rows[:6].repeat(30)
        starts = x[owners] + np.random.default_rng(0).normal(size=x[owners].shape)
        x = self._lowest(x, rows, starts, owners, values)
        return self.chi2(x), x

    def _lowest(self, x, rows, starts, owners, values):
        """For each value, the lowest of the points x and of the descents from `starts`."""
        starts[:, 0] = values[owners]
        x, rows = np.vstack([x, self.polished(starts, 1)]), np.append(rows, owners)
        order = np.lexsort((self.chi2(x), rows))
        return x[order[np.searchsorted(rows[order], np.arange(len(values)))]]

    @cached_property
    def free_minima(self):
        size = len(self.units)
        lattice = np.meshgrid(*[self.axis[4 :: len(self.axis) // 8]] * size, [self.centre])
        starts = np.stack(lattice, axis=-1).reshape(-1, size + 1)
        x = np.vstack([self.minima()[0], self.polished(starts, 0)])
        x = x[np.unique(x.round(2), axis=0, return_index=True)[1]]
        return x[np.argsort(self.chi2(x))]

    @cached_property
    def least(self):
        return self.chi2(self.free_minima).min()

    def tested_values(self, ends):
        """Values of c0 all over, at each minimum, and on both sides of each end."""
        ends = np.extract(np.isfinite(ends), ends)
        between = (ends[1:] + ends[:-1]) / 2
        everywhere = self.axis[:: max(len(self.axis) // 100, 1)]
        return np.concatenate([ends, between, self.free_minima[:40, 0], everywhere])


def fit_fault(model):
    """What is wrong with the best fit, or None."""
    found = model.chi2(model.own(model.likelihood.fit().values))
    return (
        f"the fit is {found - model.least:.3g} high"
        if found > model.least + FIT_TOLERANCE
        else None
    )


def _range_fault(values, excess, ends, what):
    """`excess` is by how much, relatively, each value is excluded. The `ends` come first."""
    is_inside = np.searchsorted(ends, values) % 2 == 1
    is_wrong = np.where(is_inside, excess, -excess) > LEVEL_TOLERANCE
    is_wrong[: len(ends)] = np.abs(excess[: len(ends)]) > LEVEL_TOLERANCE
    if is_wrong.any() or not np.isfinite(ends).all():
        return (
            f"{what} {np.round(ends, 4)} is wrong at {values[is_wrong][:3]}: {excess[is_wrong][:3]}"
        )
    return None


def interval_fault(model):
    """What is wrong with the 68% and 95% intervals of c0, or None."""
    profile = pc.Profile(model.likelihood, "c0")
    for sigma in (1, 1.96):
        ends = np.ravel([piece[:2] for piece in profile.pieces("c0", sigma)]) / model.units[0]
        values = model.tested_values(ends)
        rises = model.profile(values)[0] - model.least
        if fault := _range_fault(values, rises / sigma**2 - 1, ends, f"the {sigma}σ interval"):
            return fault
    return None


def defined_fault(model):
    """What is wrong with the 95% interval of the first formula, or None.

    Every point within the level must give it a value inside, and each end must be attained.
    """
    profile, level = pc.Profile(model.likelihood, "m0"), 1.96**2
    pieces = profile.pieces("m0", 1.96)
    ends, is_cut = np.ravel([p[:2] for p in pieces]), np.ravel([p[2:] for p in pieces]) == "m0"
    x = model.own(profile.evaluate(ends[:, None]).x)
    rises = model.chi2(x) - model.least
    is_level = np.where(is_cut, rises < level, np.abs(rises / level - 1) < LEVEL_TOLERANCE)
    if not (is_level.all() and np.allclose(model.factors(x)[:, 0], ends, atol=1e-5)):
        return f"the ends {ends} have the rises {rises}"
    rng = np.random.default_rng(0)
    x = np.vstack([x, model.free_minima[model.chi2(model.free_minima) < model.least + level]])
    x = x[rng.integers(len(x), size=1000)]
    for _ in range(100):  # A random walk that stays within the level.
        trials = x + rng.normal(size=x.shape) * 10 ** rng.uniform(-3, 0, x.shape)
        is_within = model.chi2(trials) < model.least + level * (1 - LEVEL_TOLERANCE)
        x[is_within] = trials[is_within]
        values = model.factors(trials[is_within])[:, 0]
        if (is_outside := np.searchsorted(ends, values) % 2 == 0).any():
            return f"the interval {ends} lacks {values[is_outside][0]}"
    return None


def limit_fault(model):
    """What is wrong with the ranges of c0 that CLs allows, observed and expected, or None."""
    limit = pc.upper_limit(model.likelihood, poi="c0")
    (null,), (background,) = model.profile([0.0])
    asimov = replace(model, counts=model.yields(background), centre=background[-1])
    for kind, ranges in (("observed", limit.allowed), ("expected", limit.expected_allowed[2])):
        ends = np.ravel([stretch[:2] for stretch in ranges]) / model.units[0]
        values = np.append(model.tested_values(ends), asimov.free_minima[:40, 0])
        values = values[values != 0]
        q_asimov = asimov.profile(values)[0].clip(1e-12)
        candidates = [q_asimov] if kind == "expected" else _statistics(model, values, null)
        faults = []
        for q in candidates:
            root = np.sqrt(q_asimov)
            deficit = np.where(q > q_asimov, (q - q_asimov) / (2 * root), np.sqrt(q) - root)
            excess = (log_ndtr(-deficit - root) - log_ndtr(-deficit)) / np.log(0.05) - 1
            faults.append(_range_fault(values, excess, ends, f"the {kind} limit"))
        if all(faults):
            return faults[0]
    return None


def _statistics(model, values, null):
    """q̃ at each value. Of best fits that tie, any may be the one below which it is zero."""
    heights, x = model.profile(values)[0], model.free_minima
    sides = []
    for side in (-1, 1):
        own = side * x[:, 0] > 0
        places, depths = np.append(0, side * x[own, 0]), np.append(null, model.chi2(x[own]))
        rises = (heights - depths.min()).clip(0) * (side * values > 0)
        ties = np.unique(places[depths < depths.min() + FIT_TOLERANCE].round(4))
        sides.append([rises * (side * values > place) for place in ties])
    return [negative + positive for negative in sides[0] for positive in sides[1]]


FAULTS = {
    "fit": fit_fault,
    "interval": interval_fault,
    "limit": limit_fault,
    "defined": defined_fault,
}
