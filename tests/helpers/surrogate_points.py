"""What the tests and the benchmark judge a surrogate by: points chosen without it."""

import numpy as np
from models import factor, normsys, per_bin, sample, workspace


def points_within_reach(profile, count, rng):
    """Up to `count` points within the bounds whose exact rise is at most 9, and those rises.

    Half come from the Gaussian's ellipsoid. The others scatter around each parameter's own profile,
    and so follow a valley that curves away from it.
    """
    profiler, size, half = profile._profiler, len(profile), count // 2
    gaussian = profiler.expansion.joint().profiled
    lower, upper = profile.bounds.T
    directions = rng.standard_normal((2, half, size))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    steps = directions * rng.random((2, half, 1)) ** 0.5 @ gaussian.cholesky().T

    held = rng.integers(size, size=(half, 1))
    ends = np.array([profile.interval(name, 3) for name in profile.names])[held[:, 0]]
    valley = profile.evaluate(rng.uniform(*ends.T)[:, None], held)
    own = np.take_along_axis(steps[1], held, 1) / gaussian.errors[held] ** 2
    across = steps[1] - own * gaussian.matrix[held[:, 0]]
    room = np.sqrt(np.maximum(9 - valley.rises, 0))[:, None]

    points = np.vstack(
        [profile.values + 3.5 * steps[0], valley.x[:, profiler.pois] + room * across]
    )
    points = np.where(points < lower, 2 * lower - points, points).clip(lower, upper)
    points = points[np.isfinite(points).all(axis=1)]
    rises = profile.evaluate(points).rises
    return points[rises <= 9], rises[rises <= 9]


def errors_in_sigma(approximate, exact):
    return np.abs(np.sqrt(np.maximum(approximate, 0)) - np.sqrt(np.maximum(exact, 0)))


def unfolding(size, events=60.0):
    """An unfolding with migrations between neighbours, a background and shared systematics."""
    rng = np.random.default_rng(size)
    response = 0.7 * np.eye(size) + 0.15 * (np.eye(size, k=1) + np.eye(size, k=-1))
    signals = events * rng.uniform(0.5, 2, (size, 1)) * response
    background = np.full(size, 0.3 * events)
    samples = [
        sample(
            f"signal{index}",
            signal.tolist(),
            factor(f"mu{index}"),
            normsys("luminosity", 1.05, 0.95),
            normsys(f"efficiency{index % 5}", 1.08, 0.93),
        )
        for index, signal in enumerate(signals)
    ]
    errors = per_bin("mc", "staterror", (0.05 * background).tolist())
    samples.append(sample("background", background.tolist(), normsys("rate", 1.2, 0.8), errors))
    observed = np.round(signals.sum(axis=0) + background).tolist()
    return workspace({"reco": (observed, samples)}, poi="mu0")
