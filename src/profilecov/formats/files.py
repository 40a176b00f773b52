"""`load` and `save`: from a file's content or suffix to the module that handles it."""

from profilecov.errors import InputError, naming
from profilecov.formats import native
from profilecov.formats.record import Record
from profilecov.formats.text import PathLike, label, read_json, to_json, write_atomically
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance


def save(result: Covariance | JointCovariance | Record, path: PathLike) -> None:
    """Write a result as JSON."""
    write_atomically(path, to_json(native.to_document(result)) + "\n")


def load(path: PathLike, *, joint: bool = False) -> Covariance | JointCovariance:
    """Read a covariance from JSON."""
    with naming(label(path)):
        document = read_json(path)
        if not native.is_native(document):
            raise InputError("holds no covariance.")
        result = native.from_document(document, joint=joint)
        if joint and not isinstance(result, JointCovariance):
            raise InputError("holds no nuisance parameters. Load it without `joint`.")
        return result
