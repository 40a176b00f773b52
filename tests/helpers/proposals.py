"""Pasting the call that `load` proposes."""

import pytest

import profilecov as pc


def proposed(path, function=pc.load, **options):
    """The options in the last line of the message."""
    with pytest.raises(pc.InputError) as caught:
        function(path, **options)
    call = str(caught.value).splitlines()[-1]
    return eval(call.replace(f"pc.{function.__name__}", "keep", 1), {"keep": lambda _, **kw: kw})


def advised(path, function=pc.load, fill=(), **options):
    """The result of pasting that line, with some blanks filled in."""
    return function(path, **proposed(path, function, **options) | dict(fill))
