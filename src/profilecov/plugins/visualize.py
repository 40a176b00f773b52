"""What `Minuit.visualize` draws for a `Constraint`, into the current axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import import_extra

# More labels would overlap in a figure of the default size.
_MOST_NAMES = 30
# A name is neither mathtext nor TeX, whatever it holds.
_LITERAL = {"parse_math": False, "usetex": False}


def _axes() -> Any:
    return import_extra("matplotlib.pyplot", "plot").gca()


def pulls(names: Sequence[str], distances: Array) -> None:
    """The parameters that are farthest from their measured values, in units of their errors."""
    ax, shown = _axes(), np.sort(np.argsort(-np.abs(distances))[:_MOST_NAMES])
    ax.axvspan(-1, 1, color="0.9")
    ax.plot(distances[shown], np.arange(len(shown)), "o")
    ax.set_yticks(np.arange(len(shown)), [names[index] for index in shown], **_LITERAL)
    ax.set(xlabel="(value - measured) / error", ylim=(len(shown) - 0.5, -0.5))


def data_and_model(names: Sequence[str], values: Array, errors: Array, prediction: Array) -> None:
    """The measurement and the prediction, above their differences in units of the errors."""
    # Insets keep both panels within the one axes that a sum of costs gives each term.
    frame, places = _axes(), np.arange(len(names))
    frame.set_axis_off()
    above = frame.inset_axes((0, 0.42, 1, 0.54))
    below = frame.inset_axes((0, 0.12, 1, 0.27), sharex=above)
    above.errorbar(places, values, errors, fmt="ok", markersize=4, label="data")
    above.stairs(prediction, np.arange(len(names) + 1) - 0.5, baseline=None, lw=2, label="model")
    above.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, borderpad=0)
    above.tick_params(labelbottom=False)

    distances = (values - prediction) / errors
    reach = 1.15 * np.fmax.reduce(np.abs(distances), initial=2.0)
    below.axhspan(-1, 1, color="0.9")
    below.axhline(0, color="C0", lw=1)
    below.plot(places, distances, "ok", markersize=4)
    below.set(ylabel="pull", xlim=(-0.5, len(names) - 0.5), ylim=(-reach, reach))
    ticks = places[:: -(-len(names) // _MOST_NAMES)]
    slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    below.set_xticks(ticks, [names[index] for index in ticks], **slant, **_LITERAL)
