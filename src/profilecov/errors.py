"""The errors that profilecov raises, and the checks that any layer needs to word them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import wraps
from importlib import import_module
from inspect import signature
from types import ModuleType
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
# In characters. A list of names should leave room for the rest of its message.
_LONGEST_LISTING = 130
# In bytes. Asking the system takes longer than the work on arrays that any machine can hold.
_ALWAYS_FREE = 2e8


class ProfileCovError(Exception):
    """Base of every error raised for bad input or a failed fit."""


class InputError(ProfileCovError, ValueError):
    """A file, model, matrix or argument that cannot be used as given."""


class OptionError(InputError, TypeError):
    """A keyword argument that a function does not have."""


class UnsupportedModelError(InputError):
    """A valid pyhf model that the compiled likelihood cannot reproduce exactly."""

    def __init__(self, reason: str, consequence: str = "") -> None:
        super().__init__(reason + consequence)
        self.reason = reason


class FitError(ProfileCovError, RuntimeError):
    """A fit that did not converge, or a minimum that has no Gaussian summary."""


class ZeroLikelihoodError(FitError):
    """No values of the free parameters give some bin a yield that its events allow."""


class NonGaussianWarning(UserWarning):
    """A covariance whose cross-check failed is used as a constraint."""


class FallbackWarning(UserWarning):
    """`Optimizer` has handed a model to one of pyhf's optimizers."""


class MissingExtraError(ProfileCovError, ImportError):
    """An optional dependency is not installed."""


def listing(names: Iterable[str], most: int = 6) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    while most > 1 and sum(len(str(name)) for name in names[:most]) > _LONGEST_LISTING:
        most -= 1
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(name: str, known: Iterable[str], most: int = 3) -> str:
    """A sentence that offers the known names nearest to a mistyped one."""
    known = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=most, cutoff=0.5)
    if nearest:
        return f"Did you mean {listing(by_lower_case[match] for match in nearest)}?"
    return f"Choose from {listing(known)}." if known else "There are none to choose from."


def checking_options(function: _Function, passed_on: Iterable[str] = ()) -> _Function:
    """Make a function name the nearest option to a mistyped one. `passed_on` are its **options."""
    own = signature(function).parameters
    named = {key for key, each in own.items() if each.kind is not each.VAR_KEYWORD}
    known = named.union(passed_on) - {"self", "cls"}

    @wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        for option in sorted(options.keys() - known):
            # A method is named after the user's class, and not after the base that defines it.
            owner = type(arguments[0]).__name__ + "." if "self" in own else ""
            name = (owner + function.__name__).removesuffix(".__init__")
            hint = suggestion(option, sorted(known), most=1)
            raise OptionError(f"{name}() has no option '{option}'. {hint}")
        return function(*arguments, **options)

    return cast(_Function, checked)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Start the message of any error raised inside with the file or part that it concerns."""
    try:
        yield
    except ProfileCovError as error:
        if source is not None and not str(error).startswith(f"{source}: "):
            error.args = (f"{source}: {error}",)
        raise


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f"This needs {package}. Install profilecov with its '{extra}' extra, "
            f"or run: pip install {package}"
        ) from error


def require_memory(floats: float, purpose: str, remedy: str) -> None:
    """Refuse, before allocating, work whose arrays hold more floats than memory does."""
    needed = 8 * floats
    if needed < _ALWAYS_FREE:
        return
    import psutil

    available = psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"{purpose} needs {needed / 1e9:.1f} GB of memory, but only "
            f"{available / 1e9:.1f} GB is free. {remedy}"
        )
