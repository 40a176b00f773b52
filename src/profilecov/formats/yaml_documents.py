"""YAML as lists, dicts and strings, within limits on nesting and on what aliases may multiply."""

from dataclasses import dataclass, field
from typing import Any

import yaml

from profilecov.errors import InputError
from profilecov.files import MOST_DEPTH, TOO_DEEP

# A real table repeats a bin once for each other bin, while a YAML bomb grows exponentially.
MOST_ALIAS_GROWTH = 100
# So many nodes do no harm, however few lines they come from.
FREE_ALIAS_NODES = 1_000_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class _Open:
    """A list or mapping whose end is yet to come."""

    start: Any
    nodes_before: int
    items: list[Any] = field(default_factory=list)


def parse_yaml(text: str) -> list[Any]:
    """Every document of a file.

    The tree is built from the parser's events, since PyYAML's own loaders crash on deep nesting,
    drop repeated keys, and read 1e-5 as text but the label `no` as False.
    """
    try:
        return _documents(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # Newer parsers have a limit of their own.
            raise InputError(TOO_DEEP) from error
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"is not valid YAML{line}: {error.problem}.") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}.") from error


def _documents(text: str) -> list[Any]:
    stack = [_Open(None, 0)]
    anchors: dict[str, tuple[Any, int]] = {}
    nodes = 0  # As if each alias were written out.
    for written, event in enumerate(yaml.parse(text, _LOADER)):
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("null", "~")
            node, anchor, before = "" if is_null else event.value, event.anchor, nodes
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MOST_DEPTH:
                raise InputError(TOO_DEEP)
            stack.append(_Open(event, nodes))
            nodes += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            node = _mapping(closed) if isinstance(event, yaml.MappingEndEvent) else closed.items
            anchor, before = closed.start.anchor, closed.nodes_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"{_line(event)}: *{event.anchor} refers to nothing above it.")
            (node, size), anchor, before = anchors[event.anchor], None, nodes
            nodes += size
            if nodes > FREE_ALIAS_NODES + MOST_ALIAS_GROWTH * written:
                raise InputError(
                    f"{_line(event)}: aliases multiply the content past the limit of "
                    f"{MOST_ALIAS_GROWTH} times. Write the entries out."
                )
        else:
            continue
        if anchor:
            anchors[anchor] = (node, nodes - before)
        stack[-1].items.append(node)
    return stack[0].items


def _line(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"


def _mapping(closed: _Open) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, item in zip(closed.items[::2], closed.items[1::2], strict=True):
        if not isinstance(key, str):
            raise InputError(f"the mapping in {_line(closed.start)} has a key that is not text.")
        if key in mapping:
            raise InputError(f"the mapping in {_line(closed.start)} has '{key}' twice. Keep one.")
        mapping[key] = item
    merged = mapping.pop("<<", [])
    for defaults in merged if isinstance(merged, list) else [merged]:
        if isinstance(defaults, dict):
            mapping = defaults | mapping
    return mapping
