"""Files that release 0.2.0 saved from the workspaces share-a, share-b and share-c."""

import json

import pytest
from locations import CASES, ROOT

import profilecov as pc

OLD = ROOT / "tests" / "data" / "version-2"


@pytest.mark.parametrize("suffix", [".json", ".csv", ".yaml", ".zip"])
def test_a_run_opens_whole_and_knows_its_data(suffix, tmp_path):
    saved, old = json.loads((OLD / "run.json").read_text()), pc.load(OLD / f"run{suffix}")
    pc.save(old, tmp_path / f"again{suffix}")
    for loaded in (old, pc.load(tmp_path / f"again{suffix}")):
        assert (loaded.values.tolist(), loaded.matrix.tolist()) == (
            saved["values"],
            saved["covariance"],
        )
        assert loaded.check.to_dict() == saved["check_summary"]
        with pytest.raises(pc.InputError, match="same data"):
            pc.combine([loaded, pc.from_pyhf(CASES / "share-a.json")])


def test_only_json_can_share_its_systematics():
    others = [pc.from_pyhf(CASES / f"share-{letter}.json") for letter in "bc"]
    assert pc.combine([pc.load(OLD / "run.json"), *others]).errors == pytest.approx(
        [0.1798], abs=1e-4
    )
    for name in ("run.csv", "constrained.json", "with-surrogate.json"):
        with pytest.raises(pc.InputError, match="no longer knows"):
            pc.combine([pc.load(OLD / name), others[1]])


@pytest.mark.parametrize("suffix", [".json", ".yaml", ".zip"])
def test_a_surrogate(suffix):
    surrogate = pc.load(OLD / f"run{suffix}", surrogate=True)
    assert (surrogate.chi2([1.3]), surrogate.nuisances) == (pytest.approx(2.0645109911594), {"jes"})


def test_a_common_prior_still_counts_once():
    both = pc.combine([pc.load(OLD / f"prior-{letter}.json") for letter in "ac"])
    assert both.errors == pytest.approx([0.09143733])
