"""`save`: a result to a file, in the format that its suffix names."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from profilecov.analysis import Analysis
from profilecov.covariances.breakdown import Groups
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, checking_options
from profilecov.files import PathLike, label, output_suffix, write_atomically
from profilecov.formats.own import csv_file
from profilecov.formats.own.documents import whole_document
from profilecov.formats.presentation import Presentation
from profilecov.results import Result, figure_suffixes, json_file, save_figures
from profilecov.surrogates.result import Surrogate

HEPDATA_SUFFIXES = (".zip", ".yaml", ".yml")
SUFFIXES = (".json", ".csv", ".npy", *HEPDATA_SUFFIXES)
_MOST_UPLOAD_BYTES = 52_000_000  # HEPData's limit.


@checking_options
def save(
    result: Any,
    path: PathLike,
    *,
    groups: Groups | None = None,
    presentation: Presentation | Mapping[str, Any] | PathLike | None = None,
) -> None:
    """Write a result whole or not at all, in the format that the suffix names.

    Parameters
    ----------
    result
        A run, a covariance or a joint covariance, for any of the formats. Any other result, such
        as a surrogate or a limit, is saved as `.json`, and as `.csv` if it has `to_rows()`.
    path
        `.json` keeps everything. `.csv` keeps all but the nuisance parameters and the surrogate.
        `.zip` and `.yaml` are a HEPData submission, which lacks only the nuisance parameters.
        `.npy` is the matrix alone.
    groups
        For HEPData, the nuisance parameters that make up each labelled error.
    presentation
        For HEPData, the bins, units, scale and descriptions: a `Presentation`, a dict of its
        attributes, or the path of a YAML file with them.

    Examples
    --------
    >>> pc.save(pc.Covariance([[4]], [10], ["mass"]), "mass.json")
    >>> pc.load("mass.json").errors
    array([2.])
    """
    if not isinstance(result, Result):
        raise InputError(
            "What can be saved is a result of profilecov, such as a Covariance, a run or a limit, "
            f"not {type(result).__name__}."
        )
    is_measurement = isinstance(result, Analysis | JointCovariance | Covariance)
    suffix = output_suffix(path, SUFFIXES if is_measurement else figure_suffixes(result))
    for option, given in (("groups", groups), ("presentation", presentation)):
        if given is not None and suffix not in HEPDATA_SUFFIXES:
            raise InputError(f"`{option}` applies only to a HEPData submission: .zip or .yaml.")
    if not isinstance(result, Analysis | JointCovariance | Covariance | Surrogate):
        save_figures(result, path)
        return
    content: str | bytes
    if suffix == ".json" or isinstance(result, Surrogate):
        content = json_file(result, whole_document(result))
    elif suffix in HEPDATA_SUFFIXES:
        from profilecov.formats.hepdata.export import Export

        export = Export(*_parts(result), groups, Presentation.of(presentation))
        content = export.to_zip() if suffix == ".zip" else export.to_single_file()
        _warn_if_too_large(content, path, suffix)
    else:
        content = (csv_file.covariance_to_csv if suffix == ".csv" else _to_npy)(_parts(result)[0])
    write_atomically(path, content)


def _warn_if_too_large(content: str | bytes, path: PathLike, suffix: str) -> None:
    """The file still serves to keep the result, so it is written all the same."""
    if len(content) > _MOST_UPLOAD_BYTES:  # Our YAML is ASCII.
        remedy = "Publish fewer quantities in each" if suffix == ".zip" else "Save it as .zip"
        warnings.warn(
            f"{label(path)} has {len(content):,} bytes, but HEPData takes at most "
            f"{_MOST_UPLOAD_BYTES:,} in one upload. {remedy}.",
            stacklevel=4,  # The user's call, beyond `checking_options`.
        )


def _parts(
    result: Analysis | JointCovariance | Covariance,
) -> tuple[Covariance, JointCovariance | None, Surrogate | None]:
    if isinstance(result, Analysis):
        return result.covariance, result.joint, result.surrogate
    if isinstance(result, JointCovariance):
        return result.profiled, result, None
    return result, result.joint, None


def _to_npy(covariance: Covariance) -> bytes:
    content = io.BytesIO()
    np.save(content, covariance.matrix, allow_pickle=False)
    return content.getvalue()
