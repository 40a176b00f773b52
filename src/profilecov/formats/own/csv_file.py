"""A covariance as labelled CSV or as a NumPy array."""

import csv
import io
import json

import numpy as np

from profilecov.formats.bare import central_values, title
from profilecov.formats.fields import report_settings
from profilecov.formats.plain.cells import protected
from profilecov.formats.plain.matrix import ORIGINAL_MARK, SETTINGS_MARK
from profilecov.gaussian.covariance import Covariance


def to_csv(covariance: Covariance) -> bytes:
    """A header, a row for each quantity, then comments that say what the matrix is."""
    names, values = list(map(protected, covariance.names)), central_values(covariance)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", *(["value"] if values else []), *names])
    for row, name in enumerate(names):
        writer.writerow([name, *(values or [])[row : row + 1], *covariance.matrix[row].tolist()])
    writer.writerow([f"# {title(covariance)}"])
    if report := covariance.regularization:
        settings = report_settings(report).items()
        writer.writerows([SETTINGS_MARK, name, json.dumps(setting)] for name, setting in settings)
        writer.writerows([ORIGINAL_MARK, *entries] for entries in report.original.tolist())
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def to_npy(covariance: Covariance) -> bytes:
    """The matrix alone."""
    content = io.BytesIO()
    np.save(content, covariance.matrix, allow_pickle=False)
    return content.getvalue()
