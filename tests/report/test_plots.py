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
from matplotlib.text import Text
from scipy import stats

import profilecov as pc
from profilecov import plot
from profilecov.report.labels import short_names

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


@pytest.mark.slow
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


def test_profile_is_poisson_over_its_parabola_and_surrogate(counted):
    ax = plot.profile(counted, "b")
    for label, tolerance in (("MIGRAD", 2e-3), ("profile likelihood", 5e-3), ("surrogate", 0.05)):
        x, rise = line(ax, label).T
        np.testing.assert_allclose(rise, poisson_rise(x, 30), atol=tolerance)
    assert len(line(ax, "profile likelihood")) > 100
    x, rise = line(ax, "analytic parabola").T
    np.testing.assert_allclose(rise, (x - 29.5) ** 2 / 30, atol=1e-4)
    np.testing.assert_allclose(poisson_rise(line(ax, "interval")[:, 0], 30), 1, atol=5e-3)
    assert line(plot.profile(counted.check), "bound")[0, 0] == 0
    x, rise = line(plot.profile(pc.Profile(counting(), "b")), "profile likelihood").T
    np.testing.assert_allclose(rise, poisson_rise(x, 30), atol=5e-3)


def test_profile_marks_failures_and_stops_below_a_wall(counted):
    scan = counted.check.profiles["b"]
    confirmed = scan.confirmed.copy()
    confirmed[0, 1] = np.nan
    rises = np.where(scan.curve > 38, np.inf, scan.curve_rises)
    broken = replace(scan, curve_rises=rises, confirmed=confirmed)
    ax = plot.profile(replace(counted.check, profiles={"b": broken}), "b")
    assert line(ax, "MIGRAD failed")[:, 0] == confirmed[0, 0]
    assert np.nanmax(line(ax, "profile likelihood")[:, 1]) < ax.get_ylim()[1] < 15


def test_gaussians_on_a_bound_follow_the_likelihood():
    source = ROOT / "tests" / "data" / "cases" / "two-pois-one-on-bound.json"
    analysis = pc.run(source, "mu*", surrogate=False)
    ax = plot.contours(analysis, delta_chi2=1)
    np.testing.assert_allclose(line(ax, "best fit"), [[0, 1]], atol=1e-3)
    points = line(ax, "profiled")
    points = points[~np.isnan(points[:, 0])]
    assert points[:, 0].min() == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(pc.Profile(source, "mu*")(points[::10]), 1, atol=0.05)
    marked = line(plot.profile(analysis, "mu2"), "set by another's bound")
    assert marked[0, 0] == analysis.check.intervals["mu2"][1]
    # Without the check, the bounded Gaussian gives nearly the same intervals.
    for result in (analysis, analysis.joint._with_check(None)):
        bars = plot.measurement(result).containers[0].lines[2][0].get_segments()
        intervals = list(analysis.check.intervals.values())
        np.testing.assert_allclose(np.array(bars)[:, :, 1], intervals, atol=5e-3)


def test_default_contours_hold_68_and_95_percent():
    ax = plot.contours(pc.Profile(counting(), ["a", "b"]))
    outlines = [drawn.get_xydata() for drawn in ax.lines[:2]]
    rises = [poisson_rise(points[points[:, 0] > 1e-9]).sum(axis=1) for points in outlines]
    np.testing.assert_allclose(stats.chi2.cdf(rises[0], 2), 0.95, atol=1e-3)
    np.testing.assert_allclose(stats.chi2.cdf(rises[1], 2), 0.6827, atol=2e-3)


@pytest.mark.parametrize("level", [1, 2.2957])
def test_ellipses_lie_at_the_stated_chi2(joint, level):
    ax = plot.contours(joint, ("c", "a"), delta_chi2=level)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")
    assert ("39.3%" if level == 1 else "68.3%") in ax.get_title()
    for label, cov in (
        ("statistical", joint.stat),
        ("profiled", joint.profiled),
        ("regularised", joint.regularize(4)),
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
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(
        [-1, 0.5, 1, -0.5, -2, 0.5, 2, -0.5]
    )
    assert "linear" in ax.get_xlabel()
    twin = ax.figure.axes[1]
    (whiskers,) = twin.containers[0].lines[2]
    np.testing.assert_allclose(
        np.array(whiskers.get_segments())[:, :, 0], [[2.5, 3.5], [-1.5, 0.5]]
    )
    assert twin.get_xlim()[1] > 3.5
    assert ax.yaxis_inverted()


def test_ranking_uses_refits_when_it_has_the_model():
    source = ROOT / "examples" / "workspace.json"
    found, joint = pc.impacts(source, "mu_bin*"), pc.from_pyhf(source, "mu_bin*")
    first = found.order("mu_bin1")[0]
    moves = [found.up, found.down, found.prefit_up, found.prefit_down]
    for ax in (plot.ranking(found, top=1), plot.ranking(joint, top=1, source=source)):
        assert "by refits" in ax.get_xlabel()
        widths = [bar.get_width() for bar in ax.patches]
        assert widths == pytest.approx([m[first, 0] for m in moves if np.isfinite(m[first, 0])])
    lopsided = replace(found, down=found.up / 2, prefit_up=None, prefit_down=None)
    ax = plot.ranking(replace(lopsided, stopped=(found.names[first],)), top=1)
    assert ax.patches[0].get_bbox().y1 == pytest.approx(ax.patches[1].get_bbox().y0)
    assert texts(ax.get_yticklabels()) == [f"{found.names[first]}*"]
    assert texts(plot.ranking(replace(found, up=found.up * np.nan), top=1).texts) == [
        "a refit failed"
    ]


def test_spectrum_of_known_sources_shows_the_modes_that_are_raised(joint):
    regularized = joint.regularize()
    ax, report = plot.spectrum(regularized), regularized.regularization
    below = line(ax, "below the threshold")
    assert len(below) == report.modes_raised
    assert below[-1, 1] == pytest.approx(1 / report.stability_before)
    assert line(ax, "regularised")[-1, 1] == pytest.approx(0.25)
    assert len(line(plot.spectrum(joint.regularize(np.inf)), "stable")) == 3


def test_ranking_of_the_example_is_tidy_and_marks_free_parameters():
    ax = plot.ranking(pc.from_pyhf(ROOT / "examples" / "workspace.json", "mu_bin*"), top=30)
    assert_tidy(ax)
    (note,) = ax.texts
    assert texts(ax.get_yticklabels())[note.get_position()[1]] == "background_norm"


@pytest.mark.slow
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
    cov = pc.Covariance([[1, 0.99], [0.99, 1]], [0, 0])
    ax = plot.threshold_scan(pc.stability.scan_thresholds(cov, [2, 5], prediction=[1, -1]))
    assert texts(ax.get_xticklabels()) == ["none", "5", "2"]
    np.testing.assert_allclose(line(ax, "variance (relative)")[:, 1], [0, 0.015, 0.12])
    np.testing.assert_allclose(line(ax.figure.axes[1], "χ²/N (right)")[:, 1], [100, 25, 4])


@pytest.mark.slow
def test_names_stay_text(joint):
    named = pc.JointCovariance.from_shifts(
        pc.Covariance(joint.stat.matrix, joint.values, AWKWARD),
        joint.shifts,
        nuisances=[f"{name}'" for name in AWKWARD],
    )
    drawn = [
        plot.correlation(named),
        plot.ratio(named.profiled.regularize()),
        plot.contours(named, AWKWARD[::2]),
        plot.ranking(named),
        plot.measurement(named),
        plot.breakdown(named),
        plot.normalizations(named),
        plot.profile(pc.crosscheck(counting(AWKWARD[:2]), AWKWARD[:2])),
    ]
    for ax in drawn:
        ax.figure.draw_without_rendering()  # Read as mathtext, the first name would raise.
        with_dollar = [text for text in ax.figure.findobj(Text) if "$" in text.get_text()]
        assert any(AWKWARD[0] in text for text in texts(with_dollar))
        assert not any(text.get_parse_math() for text in with_dollar)


def test_chosen_labels_are_formulas_beside_literal_names(joint):
    named = joint.rename({"b": "$b$"})
    for labels in ({"a": "$\\mu_1$"}, pc.Presentation(labels={"a": "$\\mu_1$"})):
        for draw in (plot.correlation, plot.normalizations):
            first, second, _ = draw(named, labels=labels).get_yticklabels()
            assert (first.get_text(), first.get_parse_math()) == ("$\\mu_1$", True)
            assert (second.get_text(), second.get_parse_math()) == ("$b$", False)


def test_measurement_is_scaled_and_divided_by_the_first_prediction(joint):
    presentation = {"edges": [0, 1, 3, np.inf], "scale": [10, 20, 30], "units": "fb"}
    theory = pc.Covariance(np.eye(3), [100, 40, 20], ["c", "b", "a"])
    ax = plot.measurement(joint, {"NLO": theory, "LO": [1, 2, 3]}, presentation=presentation)
    errors = np.sqrt([0.01 + 0.01 + 1 + 0.04, 0.04 + 1 + 0.25, 0.01 + 1 + 0.04])
    for panel, scale in zip(ax.figure.axes, ([10, 20, 30], [0.5, 0.5, 0.3]), strict=True):
        points, _, (bars,) = panel.containers[0].lines
        np.testing.assert_allclose(points.get_xdata().astype(float), [0.5, 2, 4])
        np.testing.assert_allclose(points.get_ydata().astype(float), joint.values * scale)
        lengths = np.diff(np.array(bars.get_segments())[:, :, 1]).ravel()
        np.testing.assert_allclose(lengths, 2 * errors * scale)
        heights = [box.get_height() for box in panel.patches]
        np.testing.assert_allclose(heights, np.multiply([0.2, 0.4, 0.2], scale))
    assert texts(ax.get_legend().get_texts())[-2:] == ["NLO", "LO"]
    assert texts(panel.get_xticklabels())[-1] == "∞"
    assert "[fb]" in ax.get_ylabel()


def test_bins_of_several_slices_do_not_overlap(joint):
    ax = plot.measurement(joint, presentation={"edges": [(0, 1), (1, 2), (0, 1)]})
    assert texts(ax.get_xticklabels()) == ["0 to 1", "1 to 2", "0 to 1"]


def test_breakdown_adds_up_and_does_not_draw_free_groups_as_zero():
    joint = pc.from_pyhf(ROOT / "examples" / "workspace.json", "mu_bin*")
    groups = {"jets": "jet_*", "lumi": "lumi", "MC": "staterror_*", "free": "background_norm"}
    ax = plot.breakdown(joint, groups, top=2)
    total, *parts = (drawn.get_ydata()[::2] for drawn in ax.lines if len(drawn.get_ydata()))
    np.testing.assert_allclose(total, 100 * joint.profiled.errors / joint.values)
    stat = 100 * joint.breakdown().errors["stat"] / joint.values
    np.testing.assert_allclose(np.linalg.norm([stat, *parts], axis=0), total)
    assert texts(ax.get_legend().get_texts())[-3:] == ["lumi", "2 more", "free: in stat"]
    absolute = plot.breakdown(joint, relative=False, presentation={"scale": 3})
    np.testing.assert_allclose(line(absolute, "total")[::2, 1], 3 * joint.profiled.errors)

    ax = plot.normalizations(joint)
    assert texts(ax.get_yticklabels()) == [*joint.names, "background_norm"]
    last = ax.containers[0].lines[2][0].get_segments()[-1][:, 0]
    value, error = joint.fit["background_norm"], joint.full.select("background_norm").errors[0]
    np.testing.assert_allclose(last, [value - error, value + error])


def test_cls_falls_to_the_level_at_the_limits():
    limit = pc.upper_limit(counting(), poi="a", level=0.1)
    ax = plot.cls(limit)
    for label, value in (("observed", limit.observed), ("expected", limit.expected[2])):
        assert np.interp(value, *line(ax, label).T) == pytest.approx(0.1, abs=3e-3)
    for band, inside in zip(ax.collections, ([0, 0, 1, 0], [0, 1, 1, 1]), strict=True):
        places = [(value, 0.1) for value in limit.expected[[0, 1, 2, 3]] * [0.9, 0.95, 1, 1.05]]
        assert band.get_paths()[0].contains_points(places).tolist() == list(map(bool, inside))


@pytest.fixture(scope="module")
def table():
    return pc.upper_limits(
        ROOT / "examples" / "background.json", ROOT / "examples" / "patchset.json"
    )


@pytest.mark.slow
def test_exclusion_in_a_narrow_wedge_follows_a_known_plane(table):
    points = np.array([(x, x - gap * x / 400) for x in range(400, 900, 100) for gap in range(4)])
    sigmas = table.threshold + (650 - points[:, :1]) / 100 + [0.3, 1, 0.5, 0, -0.5, -1]
    cls = stats.norm.sf(sigmas)
    cls[5] = np.nan
    coordinates = tuple(map(tuple, points.tolist()))
    ax = plot.exclusion(
        replace(table, coordinates=coordinates, cls=cls[:, 0], expected_cls=cls[:, 1:])
    )
    np.testing.assert_allclose(line(ax, "observed")[:-1, 0], 680)
    np.testing.assert_allclose(line(ax, "expected")[:-1, 0], 650)
    np.testing.assert_array_equal(line(ax, "failed"), points[5:6])
    assert len(line(ax, "excluded")) == 11


def test_exclusion_band_lies_between_the_expected_contours(table):
    ax = plot.exclusion(table, ax=new_axes())
    for drawn in [*ax.lines, ax.get_legend()]:
        drawn.set_visible(False)
    ax.figure.canvas.draw()
    picture = np.asarray(ax.figure.canvas.buffer_rgba())[::-1]
    points = np.array(table.coordinates, dtype=float)
    nudged = points + 0.02 * (points.mean(axis=0) - points)
    across, up = ax.transData.transform(nudged).astype(int).T
    between = (table.expected_cls[:, 1] < 0.05) & (table.expected_cls[:, 3] > 0.05)
    clear = np.abs(table.sigmas[:, [2, 4]] - table.threshold).min(axis=1) > 0.1
    assert 0 < between[clear].sum() < (table.expected_cls[clear, 1] < 0.05).sum()
    np.testing.assert_array_equal((picture[up, across, 2] < 128)[clear], between[clear])


def test_patches_on_a_line_give_limits_and_larger_grids_ask_for_a_plane(table):
    ax = plot.exclusion(table, where={"m_child": 100})
    np.testing.assert_allclose(line(ax, "observed").T, [range(400, 900, 100), table.observed[1::4]])
    kinds = tuple((*place, "ab"[row // 12]) for row, place in enumerate(table.coordinates))
    mixed = replace(table, axes=(*table.axes, "kind"), coordinates=kinds)
    with pytest.raises(pc.InputError, match=r"where={'kind': 'a'}"):
        plot.exclusion(mixed)
    assert plot.exclusion(mixed, where={"kind": "a"}).get_xlim()[1] < 700


@pytest.mark.slow
def test_plots_follow_the_style(joint, counted, table):
    mplhep = pytest.importorskip("mplhep")
    with plt.style.context(mplhep.style.ATLAS):
        drawn = [plot.profile(counted), plot.contours(joint), plot.breakdown(joint)]
        drawn += [plot.exclusion(table), plot.ranking(joint), plot.normalizations(joint)]
        for ax in drawn:
            assert_tidy(ax)
            assert ax.xaxis.label.get_horizontalalignment() == "right"
            assert ax.get_yticklabels()[0].get_fontsize() > 11
        first = plt.rcParams["axes.prop_cycle"].by_key()["color"][0]
    assert drawn[0].lines[1].get_color() == first


@pytest.mark.slow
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
        (lambda: plot.ranking(joint.profiled), "not from Covariance"),
        (lambda: plot.ranking(joint.ranking(), source=counting()), "is linear"),
        (lambda: plot.ranking(counted, source=other_data), "another best fit"),
        (lambda: plot.correlation(joint, labels={"a": "$\\broken{$"}), "cannot draw the label"),
        (lambda: plot.correlation(joint, labels=["a"]), "must be a mapping"),
        (lambda: plot.measurement(joint, [1, 2]), "each of 3"),
        (lambda: plot.measurement(joint, {"NLO": {"a": 1}}), "NLO.*'b' is missing"),
        (lambda: plot.measurement(joint, presentation={"edges": [0, 1]}), "makes 1 bins"),
        (lambda: plot.measurement(pc.Covariance(np.eye(2))), "values"),
        (lambda: plot.breakdown(joint.breakdown(), {"all": "*"}), "has its groups"),
        (lambda: plot.normalizations(joint, "z"), "No fitted parameter"),
        (lambda: plot.cls(joint), "upper_limit"),
        (lambda: plot.exclusion(joint), "upper_limits"),
        (lambda: plot.ranking(counted.joint), "no nuisance parameters"),
        (lambda: plot.spectrum(joint, 0.5), "threshold"),
        (lambda: plot.threshold_scan(joint), "scan_thresholds"),
    ):
        with pytest.raises(pc.InputError, match=message):
            call()
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(joint, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        plot.correlation(joint)
