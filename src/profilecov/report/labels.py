"""Text in plots. A name from a file is literal; a label that the user chose may hold mathtext."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from profilecov.errors import InputError, import_extra
from profilecov.formats.presentation import Presentation

if TYPE_CHECKING:
    from matplotlib.axis import Axis

Labels: TypeAlias = Mapping[str, str] | Presentation | None


class Label(NamedTuple):
    """A text, and whether matplotlib may read formulas in it."""

    text: str
    is_chosen: bool = False

    @property
    def properties(self) -> dict[str, Any]:
        """What to set on the matplotlib `Text` that shows it."""
        return {} if self.is_chosen else {"parse_math": False, "usetex": False}

    def within(self, template: str) -> Label:
        """This label in place of the `{}` in a plain phrase."""
        return self._replace(text=template.format(self.text))

    def name_axis(self, axis: Axis) -> None:
        """Make this the title of an axis."""
        # Unlike the axis's own method, these place the title where the style asks.
        name = axis.axes.set_xlabel if axis is axis.axes.xaxis else axis.axes.set_ylabel
        name(self.text, **self.properties)


def chosen(text: str) -> Label:
    """A text of the user's. A faulty formula is refused here, not when the figure is saved."""
    if "$" in text and not import_extra("matplotlib", "plot").rcParams["text.usetex"]:
        try:
            if import_extra("matplotlib.cbook", "plot").is_math_text(text):
                parser = import_extra("matplotlib.mathtext", "plot").MathTextParser("path")
                for line in text.split("\n"):
                    parser.parse(line)
        except ValueError as error:
            raise InputError(
                f"matplotlib cannot draw the label '{text}'. Mend its formula, or write \\$ for a "
                f"dollar sign. {str(error).strip().splitlines()[-1]}"
            ) from None
    return Label(text, is_chosen=True)


def texts_of(labels: Labels) -> Mapping[str, str]:
    """The user's labels as {name: text}."""
    if isinstance(labels, Presentation):
        return labels.labels
    return Presentation(labels={} if labels is None else labels).labels


def labelled(names: Sequence[str], labels: Labels, most: int = 32) -> list[Label]:
    """The user's label for each name, or else the name in at most about `most` characters."""
    texts = texts_of(labels)
    return [
        chosen(texts[name]) if name in texts else Label(short)
        for name, short in zip(names, short_names(names, most), strict=True)
    ]


def short_names(names: Sequence[str], most: int = 32) -> list[str]:
    """The names on one line each, cut to `most` characters where that keeps them distinct."""
    lines = [" ".join(name.split()) for name in names]

    def cut(head: int) -> list[str]:
        tail = most - 1 - head
        return [line if len(line) <= most else f"{line[:head]}…{line[-tail:]}" for line in lines]

    heads = sorted(range(1, most - 1), key=lambda head: abs(head - most // 2))
    labels = max(map(cut, heads), key=lambda labels: len(set(labels)))
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} #{n}" for n, label in enumerate(labels, 1)]


def name_ticks(axis: Axis, places: Any, labels: Sequence[Label], **properties: Any) -> None:
    """Put a label at each place on an axis, and no other ticks."""
    ticks = axis.set_ticks(places, [label.text for label in labels], fontsize="small", **properties)
    axis.set_ticks([], minor=True)
    for tick, label in zip(ticks, labels, strict=True):
        tick.label1.set(**label.properties)
        tick.label2.set(**label.properties)
