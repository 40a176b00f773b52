"""The plots, judged by what they draw."""

import sys
from dataclasses import replace
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest
from locations import ROOT
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import profilecov as pc
from profilecov import plot
from profilecov.errors import MissingExtraError
from profilecov.report.plots.style import short_names

AWKWARD = ["$\\broken{$", "_<b>[0]", "=1+$x$"]
COUNTS = np.array([1.0, 30.0])


def new_axes(inches=(6, 5)):
    figure = Figure(inches, layout="constrained")
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def line(ax, label):
    (found,) = [drawn for drawn in ax.lines if drawn.get_label() == label]
    return found.get_xydata()


def texts(labels):
    return [label.get_text() for label in labels]


def assert_tidy(ax):
    """Nothing leaves the figure, and neighbouring tick labels do not touch."""
    figure = ax.figure
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert np.all(drawn.min >= 0)
    assert np.all(drawn.max <= figure.get_size_inches())
    for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert not any(first.overlaps(second) for first, second in pairwise(boxes))


def counting(names=("a", "b")):
    """Two independent bins, each with 0.5 background events and one signal event per unit."""
    bounds = [{"name": name, "bounds": [[0, 100]]} for name in names]
    samples = [
        {
            "name": f"s{n}",
            "data": row,
            "modifiers": [{"name": name, "type": "normfactor", "data": None}],
        }
        for n, (name, row) in enumerate(zip(names, np.eye(2).tolist(), strict=True))
    ]
    background = {"name": "background", "data": [0.5, 0.5], "modifiers": []}
    return {
        "channels": [{"name": "bins", "samples": [*samples, background]}],
        "observations": [{"name": "bins", "data": COUNTS.tolist()}],
        "measurements": [{"name": "m", "config": {"poi": names[0], "parameters": bounds}}],
        "version": "1.0.0",
    }


def poisson_rise(signal, counts=COUNTS):
    expected = signal + 0.5
    return 2 * (expected - counts - counts * np.log(expected / counts))


@pytest.fixture(autouse=True)
def _close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def counted():
    return pc.run(counting(), ["a", "b"])


@pytest.fixture
def joint():
    stat = pc.Covariance(np.diag([0.01, 0.04, 0.01]), [1, 2, 3], ["a", "b", "c"])
    shifts = {"small": [0.1, 0, 0], "large": [-2, -2, -2], "middle": [0.2, 0.5, 0.2]}
    return pc.JointCovariance.from_shifts(stat, shifts, kappa=[1, 0.5, 1])


def test_correlation_shows_each_coefficient():
    ax = plot.correlation(pc.Covariance([[4, -3], [-3, 9]], names=["a", "b"]))
    np.testing.assert_allclose(ax.images[0].get_array(), [[1, -0.5], [-0.5, 1]])
    assert ax.images[0].get_clim() == (-1, 1)
    assert texts(ax.texts) == ["1.00", "-0.50", "-0.50", "1.00"]
    assert texts(ax.get_yticklabels()) == ["a", "b"]


@pytest.mark.parametrize("inches", [None, (6, 5)])
@pytest.mark.parametrize(("count", "stem"), [(1, "x"), (12, "x"), (40, "Long_" * 12), (359, "x")])
def test_matrix_labels_fit_and_name_their_rows(count, stem, inches):
    names = [f"{stem}[{row}]" for row in range(count)]
    ax = plot.correlation(pc.Covariance(np.eye(count), names=names), ax=inches and new_axes(inches))
    assert_tidy(ax)
    for row, label in zip(ax.get_yticks(), texts(ax.get_yticklabels()), strict=True):
        assert label.endswith(f"[{row}]")


def test_shortened_names_stay_distinct():
    early = [f"shape_stat_region_{n}_" + "x" * 40 for n in "12"]
    assert [label[18] for label in short_names(early)] == ["1", "2"]
    buried = ["x" * 50 + n + "x" * 50 for n in "12"]
    assert len(set(short_names(buried))) == 2


def test_ratio_divides_by_the_original():
    original = np.array([[1, 0.7, 0], [0.7, 1, 0.7], [0, 0.7, 1]])
    regularized = pc.Covariance(original).regularize()
    drawn = plot.ratio(regularized).images[0].get_array()
    np.testing.assert_array_equal(drawn.mask, original == 0)
    np.testing.assert_allclose(
        drawn.compressed(), regularized.matrix[~drawn.mask] / original[~drawn.mask]
    )
    unchanged = plot.ratio(pc.Covariance(np.eye(2)).regularize())
    assert "unchanged" in unchanged.get_title()
    assert np.all(unchanged.images[0].get_array() == 1)


def test_profile_is_poisson_over_its_parabola(counted):
    ax = plot.profile(counted, "b")
    x, rise = line(ax, "MIGRAD").T
    np.testing.assert_allclose(rise, poisson_rise(x, 30), atol=2e-3)
    x, rise = line(ax, "analytic parabola").T
    np.testing.assert_allclose(rise, (x - 29.5) ** 2 / 30, atol=1e-4)
    np.testing.assert_allclose(poisson_rise(line(ax, "interval")[:, 0], 30), 1, atol=5e-3)
    assert line(plot.profile(counted.check), "bound")[0, 0] == 0


def test_profile_marks_failed_and_steep_points(counted):
    scan = counted.check.profiles["b"]
    rises = np.concatenate([[np.inf], scan.rises[1:-1], [np.nan]])
    broken = replace(scan, rises=rises, interval=(np.nan, np.inf))
    ax = plot.profile(replace(counted.check, profiles={"b": broken}), "b")
    assert line(ax, "off the scale")[:, 0] == scan.points[0]
    assert line(ax, "MIGRAD failed")[:, 0] == scan.points[-1]


@pytest.mark.parametrize("level", [1, 2.2957])
def test_ellipses_lie_at_the_stated_chi2(joint, level):
    ax = plot.contours(joint, ("c", "a"), delta_chi2=level)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")
    assert ("39.3%" if level == 1 else "68.3%") in ax.get_title()
    for label, cov in (
        ("statistical", joint.stat),
        ("profiled", joint.profiled),
        ("regularised", joint.profiled.regularize(4)),
    ):
        offsets, inverse = line(ax, label) - (3, 1), np.linalg.inv(cov.matrix[::-2, ::-2])
        np.testing.assert_allclose(np.sum(offsets @ inverse * offsets, axis=1), level)
    ax.figure.draw_without_rendering()
    top = ax.transData.transform(line(ax, "regularised"))[:, 1].max()
    assert top < ax.get_legend().get_window_extent().y0


def test_default_pair_is_the_most_correlated(joint):
    ax = plot.contours(joint)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "c")


def test_numeric_contour_is_the_likelihood_within_bounds(counted):
    ax = plot.contours(counted, source=counting())
    points = line(ax, "profile likelihood")
    rises, on_bound = poisson_rise(points).sum(axis=1), points[:, 0] < 1e-9
    assert points.min() >= 0
    np.testing.assert_allclose(rises[~on_bound], 2.2957, rtol=5e-3)
    assert np.isclose(rises[on_bound], 2.2957, rtol=5e-3).sum() == 2
    assert "out of bounds" in texts(ax.get_legend().get_texts())


def test_ranking_orders_impacts_and_shows_pulls(joint):
    ax = plot.ranking(replace(joint, nuisance_values=np.array([0, 3.0, -0.5])), "b", top=2)
    assert texts(ax.get_yticklabels()) == ["large", "middle"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([-1, 0.5, -2, 0.5])
    twin = ax.figure.axes[1]
    (whiskers,) = twin.containers[0].lines[2]
    np.testing.assert_allclose(
        np.array(whiskers.get_segments())[:, :, 0], [[2.5, 3.5], [-1.5, 0.5]]
    )
    assert twin.get_xlim()[1] > 3.5
    assert ax.yaxis_inverted()


def test_ranking_of_the_example_is_tidy_and_marks_free_parameters():
    ax = plot.ranking(pc.from_pyhf(ROOT / "examples" / "workspace.json", "mu_bin*"), top=30)
    assert_tidy(ax)
    (note,) = ax.texts
    assert texts(ax.get_yticklabels())[note.get_position()[1]] == "background_norm"


def test_spectrum_shows_roots_of_eigenvalues():
    cov = pc.Covariance([[4, 1.98], [1.98, 1]])
    ax = plot.spectrum(cov)
    np.testing.assert_allclose(line(ax, "stable"), [[1, 1.99**0.5]])
    np.testing.assert_allclose(line(ax, "below the threshold"), [[2, 0.1]])
    assert line(ax, "threshold 1/4")[0, 1] == 0.25
    ax = plot.spectrum(cov.regularize(5))
    assert line(ax, "threshold 1/5")[0, 1] == 0.2
    assert line(ax, "regularised")[1, 1] == pytest.approx((0.04 / 1.015) ** 0.5)
    assert line(plot.spectrum(pc.Covariance(np.ones((2, 2)))), "λ ≤ 0 (off the scale)")[0, 0] == 2


def test_threshold_scan_shows_changes_and_chi2():
    cov = pc.Covariance([[1, 0.99], [0.99, 1]])
    ax = plot.threshold_scan(pc.stability.scan_thresholds(cov, [2, 5], prediction=[1, -1]))
    assert texts(ax.get_xticklabels()) == ["none", "5", "2"]
    np.testing.assert_allclose(line(ax, "variance (relative)")[:, 1], [0, 0.015, 0.12])
    np.testing.assert_allclose(line(ax.figure.axes[1], "χ²/N (right)")[:, 1], [100, 25, 4])


def test_names_stay_text(joint):
    named = pc.JointCovariance.from_shifts(
        pc.Covariance(joint.stat.matrix, names=AWKWARD),
        joint.shifts,
        nuisances=[f"{name}'" for name in AWKWARD],
    )
    drawn = [
        plot.correlation(named),
        plot.ratio(named.profiled.regularize()),
        plot.contours(named, AWKWARD[::2]),
        plot.ranking(named),
        plot.profile(pc.crosscheck(counting(AWKWARD[:2]), AWKWARD[:2])),
    ]
    for ax in drawn:
        ax.figure.draw_without_rendering()  # Read as mathtext, the first name would raise.
        with_dollar = ax.figure.findobj(lambda item: "$" in getattr(item, "get_text", str)())
        assert any(AWKWARD[0] in text for text in texts(with_dollar))
        assert not any(text.get_parse_math() for text in with_dollar)


def test_given_axes_are_used_and_returned(joint, counted):
    for draw, subject in (
        (plot.correlation, joint),
        (plot.profile, counted),
        (plot.contours, joint),
        (plot.ranking, joint.ranking()),
        (plot.spectrum, joint),
        (plot.ratio, joint.profiled.regularize()),
        (plot.threshold_scan, pc.stability.scan_thresholds(joint)),
    ):
        ax = new_axes()
        assert draw(subject, ax=ax) is ax
        assert ax.has_data()
    assert not plt.get_fignums()


def test_bad_input_is_named_and_opens_no_figure(joint, counted):
    other_data = pc.Likelihood(counting(), data=[9, 30])
    for call, message in (
        (lambda: plot.correlation(np.eye(2)), "Wrap a covariance"),
        (lambda: plot.correlation(joint, ax=[1]), "one matplotlib Axes"),
        (lambda: plot.ratio(joint.profiled), "not regularised"),
        (lambda: plot.profile(replace(counted, check=None)), "no cross-check"),
        (lambda: plot.profile(counted, "bb"), "Did you mean 'b'"),
        (lambda: plot.contours(joint.profiled), "not from Covariance"),
        (lambda: plot.contours(joint, ("a", "a")), "two different names"),
        (lambda: plot.contours(joint, ("a", "z")), "'z' is missing"),
        (lambda: plot.contours(joint, delta_chi2=0), "positive"),
        (lambda: plot.contours(joint.propagate([[1, 1, 1]])), "needs two"),
        (lambda: plot.contours(counted, source=other_data), "another best fit"),
        (lambda: plot.ranking(joint, top=0), "1 or more"),
        (lambda: plot.ranking(counted), "pass .joint"),
        (lambda: plot.ranking(counted.joint), "no nuisance parameters"),
        (lambda: plot.spectrum(joint, 0.5), "threshold"),
        (lambda: plot.threshold_scan(joint), "scan_thresholds"),
    ):
        with pytest.raises(pc.InputError, match=message):
            call()
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(joint, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingExtraError, match="'plot' extra"):
        plot.correlation(joint)
