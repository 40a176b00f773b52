"""Bin yields as the measured quantities."""

import ast
import json
import re
import shlex

import numpy as np
import pyhf
import pytest
from click.testing import CliRunner
from locations import shared
from models import EXAMPLE, built, case, factor, normsys, rich, sample, workspace

import profilecov as pc
from profilecov.cli import main


@pytest.mark.slow
def test_prefit_covariance_matches_sampling(rng):
    likelihood = pc.Likelihood(rich(100))
    joint = pc.from_pyhf_bins(likelihood, counting_noise=True, fixed={"k": None, "nu": None})
    assert joint.names == ("cr[0]", "cr[1]", "sr[0]", "sr[1]", "sr[2]")
    model, _ = built(rich(100), batch_size=20000)
    widths = np.concatenate(
        [
            entry.width() if entry.constrained else [0.0]
            for entry in map(model.config.param_set, model.config.par_order)
        ]
    )
    counts = rng.poisson(
        model.expected_actualdata(rng.normal(likelihood.inits, widths, (20000, len(widths))))
    )
    np.testing.assert_allclose(joint.profiled.errors, counts.std(axis=0), rtol=0.02)
    np.testing.assert_allclose(joint.profiled.correlation, np.corrcoef(counts.T), atol=0.025)
    np.testing.assert_allclose(joint.stat, np.diag(joint.values))


@pytest.mark.parametrize("postfit", [False, True])
def test_errors_match_cabinetry(postfit):
    model_utils = pytest.importorskip("cabinetry.model_utils")
    model, data = built(rich(1e4), poi_name="mu")
    results = pc.to_cabinetry(pc.from_pyhf(model, data=data)) if postfit else None
    prediction = model_utils.prediction(model, fit_results=results)
    for row, samples in ((-1, None), (0, "b"), (2, "s2")):
        # Before a fit, cabinetry freezes what has no prior.
        options = {"postfit": True} if postfit else {"fixed": {"k": None, "nu": None}}
        joint = pc.from_pyhf_bins(model, data=data, channels="sr", samples=samples, **options)
        np.testing.assert_allclose(
            joint.profiled.errors, prediction.total_stdev_model_bins[1][row], 5e-3
        )
        yields = np.array(prediction.model_yields[1])
        np.testing.assert_allclose(joint.values, yields[row] if samples else yields.sum(axis=0))


def test_a_kink_is_symmetrised():
    model, _ = built(case("interp-kink"), modifier_settings={}, poi_name="mu")
    np.testing.assert_allclose(pc.from_pyhf_bins(model).shifts, [[2.0], [-1.0]])


def test_unknown_channels_and_samples():
    with pytest.raises(pc.InputError, match=r"No channel matches 'SR'. Did you mean 'sr'"):
        pc.from_pyhf_bins(rich(), channels="SR")
    with pytest.raises(pc.InputError, match=r"No sample matches 'ttbar'"):
        pc.from_pyhf_bins(rich(), samples="ttbar")


def regions(observed=70, control=400):
    """A signal region whose background is normalised in a control region."""
    signal = sample("s", [10], factor("mu"))
    background = sample("b", [50], factor("k"), normsys("transfer", 1.1, 1 / 1.1))
    control_samples = [sample("b", [200], factor("k")), sample("s", [20], factor("mu"))]
    return workspace({"sr": ([observed], [signal, background]), "cr": ([control], control_samples)})


@pytest.mark.parametrize(("options", "signal"), [({}, 20), ({"fixed": {"mu": 0}}, 0)])
def test_normalisations_are_fitted_on_the_other_channels(options, signal):
    k, error = (400 - signal) / 200, 400**0.5 / 200
    for observed in (70, 7000):
        joint = pc.from_pyhf_bins(regions(observed), channels="sr", samples="b", **options)
        assert joint.values[0] == pytest.approx(50 * k)
        expected = 50 * np.hypot(error, k * np.log(1.1))
        assert joint.profiled.errors[0] == pytest.approx(expected, 1e-3)
        assert set(joint.nuisance_names) == {"k", "transfer"}


def test_what_the_yields_do_not_depend_on_needs_no_fit():
    joint = pc.from_pyhf_bins(regions(), samples="s")
    assert (joint.fit, list(joint.values)) == (None, [20, 10])
    frozen = pc.from_pyhf_bins(regions(), samples="b", fixed={"k": 2})
    assert (frozen.fit, list(frozen.values)) == (None, [400, 100])


def test_normalisations_that_nothing_determines():
    with pytest.raises(pc.InputError, match=r"depend on 'k',.*every channel.*fixed=\{'k': 1\}"):
        pc.from_pyhf_bins(regions())
    with pytest.raises(pc.InputError, match=r"depend on 'nu',.*fixed=\{'nu': 1\}"):
        pc.from_pyhf_bins(rich(), channels="sr")
    degenerate = regions()
    degenerate["channels"][1]["samples"].append(sample("c", [20], factor("other")))
    with pytest.raises(pc.InputError, match=r"depend on 'k',.*flat along.*'other'.*fixed="):
        pc.from_pyhf_bins(degenerate, channels="sr")
    with pytest.raises(pc.InputError, match=r"'k' must be fitted.*Give data"):
        pc.from_pyhf_bins(built(regions(), poi_name="mu")[0], channels="sr")


def test_yields_with_formulas():
    plain = pc.from_pyhf_bins(regions(), channels="sr").profiled
    define = {"k": "1 + g**2", "mu": "1 + c + c**2"}
    for source in (regions(), pc.Likelihood(regions())):
        joint = pc.from_pyhf_bins(source, channels="sr", define=define, inits={"g": 0.5})
        np.testing.assert_allclose(
            [joint.values, joint.profiled.errors], [plain.values, plain.errors], 1e-6
        )
    with pytest.raises(pc.InputError, match="depend on 'g',"):
        pc.from_pyhf_bins(regions(), define=define)
    postfit = pc.from_pyhf_bins(regions(110), postfit=True, define=define, inits={"g": 0.5})
    np.testing.assert_allclose(postfit.profiled.errors, np.sqrt([400, 110]), 1e-5)


def test_the_command_agrees():
    arguments = ["bins", str(EXAMPLE), "--sample", "background", "--json"]
    shown = CliRunner().invoke(main, [*arguments, "--channel", "signal*"]).stdout
    joint = pc.from_pyhf_bins(EXAMPLE, channels="signal*", samples="background")
    np.testing.assert_allclose(json.loads(shown)["errors"], joint.profiled.errors)
    refused = CliRunner().invoke(main, arguments)
    assert (refused.exit_code, "--fixed background_norm=1" in refused.stderr) == (2, True)


def test_following_the_advice_on_undetermined_normalisations_works():
    with pytest.raises(pc.InputError) as refusal:
        pc.from_pyhf_bins(EXAMPLE, channels="signal*")
    advice, flags = re.search(r"fixed=(\{.*\}) \((.*)\)", str(refusal.value)).groups()
    joint = pc.from_pyhf_bins(EXAMPLE, channels="signal*", fixed=ast.literal_eval(advice))
    arguments = ["bins", str(EXAMPLE), "--json", "--channel", "signal*", *shlex.split(flags)]
    shown = json.loads(CliRunner().invoke(main, arguments).stdout)
    np.testing.assert_allclose(shown["errors"], joint.profiled.errors)


def simplified_limit(background, signal, observed):
    """The limit from Poisson counts whose backgrounds have one normal constraint."""
    names = [f"b{row}" for row in range(len(signal))]
    samples = [sample("s", signal, factor("mu"))]
    samples += [
        sample(n, row, factor(n)) for n, row in zip(names, np.eye(len(names)).tolist(), strict=True)
    ]
    start = dict(zip(names, background.values, strict=True))
    likelihood = pc.Likelihood(
        workspace({"sr": (observed, samples)}), bounds={"b*": (0, 1000)}, inits=start
    )
    prior = pc.Covariance(background.matrix, background.values, names)
    return pc.upper_limit(pc.constrain(likelihood, prior)).observed


def test_a_simplified_likelihood_of_a_published_search():
    likelihood = pc.Likelihood(
        shared("patchset/BkgOnly.json"),
        patchset=shared("patchset/patchset.json"),
        patch_name="ERJR_300p0_150p0",
    )
    signal = pc.from_pyhf_bins(likelihood, channels="SR*", samples="MGPy*").values.tolist()

    def limit(**options):
        backgrounds = ["diboson*", "fakes", "other", "top"]
        joint = pc.from_pyhf_bins(likelihood, channels="SR*", samples=backgrounds, **options)
        return simplified_limit(joint.profiled, signal, [30, 51])

    # The simplified likelihood lacks the signal's uncertainties, and that is all the difference.
    exact_signal = json.loads(shared("patchset/BkgOnly.json").read_text())
    patchset = pyhf.PatchSet(json.loads(shared("patchset/patchset.json").read_text()))
    exact_signal = dict(patchset.apply(exact_signal, "ERJR_300p0_150p0"))
    for entry in (entry for channel in exact_signal["channels"] for entry in channel["samples"]):
        if entry["name"].startswith("MGPy"):
            entry["modifiers"] = [factor("mu_SIG")]
    assert limit() == pytest.approx(pc.upper_limit(exact_signal).observed, rel=0.01)
    assert pc.upper_limit(likelihood).observed == pytest.approx(1.10, abs=0.005)
    assert limit() == pytest.approx(0.976, abs=0.005)
    assert limit(fixed={"mu_WZ*": None}) == pytest.approx(0.72, abs=0.005)
